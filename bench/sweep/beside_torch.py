"""The operators that PyTorch has and NumPy lacks."""

import functools
import math
import operator

from bench.libraries import Numbagrad
from bench.operands import uniform
from bench.sweep import inputs
from bench.sweep.inputs import FILTERS, HEADS, IMAGES, MASK, PER_CHANNEL, POSITIVE, REAL, ROW

CASES = {}


def _add(name, *kinds, theirs=None, run=None, their_run=None, tolerance=None):
    """Called as `f(*operands)` or as `run(f, *operands)`. `theirs` and `their_run` say where PyTorch differs."""

    def build(library, shape):
        if isinstance(library, Numbagrad):
            function, caller = operator.attrgetter(name)(library.xp), run
        else:
            path = (theirs or name).replace("nn.", "nn.functional.")
            function, caller = operator.attrgetter(path)(library.xp), their_run or run
        return functools.partial(caller, function) if caller else function

    CASES[name] = inputs.case(build, kinds, peer="torch", tolerance=tolerance)


def _with(*arguments, **keywords):
    return lambda f, *arrays: f(*arrays, *arguments, **keywords)


for (
    _name
) in "erf erfc nn.relu nn.sigmoid nn.silu nn.gelu nn.elu nn.selu nn.leaky_relu nn.mish nn.softplus nn.softsign".split():
    _add(_name, REAL)
_add("nn.log_sigmoid", REAL, theirs="nn.logsigmoid")
_add("nn.hard_sigmoid", REAL, theirs="nn.hardsigmoid")
_add("nn.hard_swish", REAL, theirs="nn.hardswish")
_add("erf", REAL)
_add("erfc", REAL)
_add("erfinv", inputs.WITHIN_ONE)
_add("lgamma", POSITIVE)
_add("digamma", POSITIVE)
_add("special.ndtr", REAL)
_add("special.log_ndtr", REAL)
_add("special.erfcx", POSITIVE)
_add("special.xlogy", REAL, POSITIVE)
_add("stop_gradient", REAL, theirs="detach")

_add("logsumexp", REAL, run=_with(1))
_add("topk", inputs.DISTINCT, run=_with(5))
_add("scatter_add", REAL, inputs.places, REAL, theirs="index_add", their_run=lambda f, x, *rest: f(x, 0, *rest))
for _name, _reduce in {"scatter_max": "amax", "scatter_min": "amin"}.items():
    _add(
        _name,
        REAL,
        inputs.places,
        REAL,
        theirs="scatter_reduce",
        their_run=lambda f, x, rows, values, how=_reduce: f(x, 0, rows[:, None].expand_as(values), values, how),
    )
_add(
    "index_update",
    REAL,
    inputs.places,
    ROW,
    theirs="index_put",
    their_run=lambda f, x, places, values: f(x, (places,), values),
)
_add(
    "linalg.solve_triangular",
    inputs.POSITIVE_DEFINITE,
    inputs.SQUARE,
    run=_with(lower=True),
    their_run=_with(upper=False),
)

_add("nn.softmax", REAL, run=_with(-1))
_add("nn.log_softmax", REAL, run=_with(-1))
_add("nn.masked_softmax", REAL, MASK, theirs="softmax", their_run=lambda f, x, mask: f(x.where(mask, -math.inf), -1))
_add("nn.cross_entropy", REAL, inputs.classes)
_add("nn.linear", REAL, REAL, inputs.COLUMN)
_add("nn.embedding", inputs.places, REAL)
_add("nn.one_hot", inputs.classes, run=_with(1000))
_add("nn.dropout", REAL, run=_with(0.1, True), tolerance=math.inf)
_add("nn.scaled_dot_product_attention", HEADS, HEADS, HEADS)

_add("nn.layer_norm", REAL, ROW, ROW, their_run=lambda f, x, gamma, beta: f(x, gamma.shape, gamma, beta))
_add("nn.rms_norm", REAL, ROW, their_run=lambda f, x, gamma: f(x, gamma.shape, gamma, 1e-5))
_add("nn.batch_norm", IMAGES, PER_CHANNEL, PER_CHANNEL, run=lambda f, x, *affine: f(x, None, None, *affine, True))
_add("nn.group_norm", IMAGES, run=_with(8))
_add("nn.instance_norm", IMAGES)

_add("nn.conv", IMAGES, FILTERS, theirs="nn.conv2d", run=_with(padding=1))
_add("nn.conv_transpose", IMAGES, FILTERS, theirs="nn.conv_transpose2d", run=_with(stride=2))
_add("nn.max_pool", IMAGES, theirs="nn.max_pool2d", run=_with(2))
_add("nn.avg_pool", IMAGES, theirs="nn.avg_pool2d", run=_with(2))
_add("nn.adaptive_max_pool", IMAGES, theirs="nn.adaptive_max_pool2d", run=_with(7))
_add("nn.adaptive_avg_pool", IMAGES, theirs="nn.adaptive_avg_pool2d", run=_with(7))
_add("nn.resize", IMAGES, theirs="nn.interpolate", run=_with(48, mode="bilinear"))

_add("random.rand", REAL, theirs="rand", run=lambda f, x: f(*x.shape), tolerance=math.inf)
_add("random.randn", REAL, theirs="randn", run=lambda f, x: f(*x.shape), tolerance=math.inf)
_add("random.bernoulli", inputs.table(values=uniform(0, 1)), theirs="bernoulli", tolerance=math.inf)
_add(
    "random.categorical",
    REAL,
    theirs="multinomial",
    their_run=lambda f, logits: f(logits.softmax(-1), 1)[:, 0],
    tolerance=math.inf,
)
