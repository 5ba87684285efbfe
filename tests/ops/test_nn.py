"""What the records of `ng.nn` cannot say: tails, state, randomness, memory, bad input, and agreement with PyTorch."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import scipy.special
import scipy.stats
from records import networks
from records.networks import ACTIVATIONS, attention, elu, gated, logistic, standardized
from support import assert_same, each_way, generator, leaf, raises_when_run, sample, widened, with_gradients

import numbagrad as ng
from numbagrad import nn
from numbagrad.core import targets
from numbagrad.core.dispatch import forget_plans
from numbagrad.cpu.schedule import CpuSchedule
from numbagrad.cuda import target as cuda_target
from numbagrad.cuda.schedule import GpuSchedule
from numbagrad.ir.tasks import Product

pytestmark = pytest.mark.every_device(share=0.06)
attend = nn.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """A GPU's own are so large that no test here would have two. `tests/cuda/test_counts.py` has those."""
    monkeypatch.setattr(cuda_target, "_ATTENTION_WEIGHTS", 1 << 18)


def samples(*shapes, dtype="float64"):
    random = generator(shapes)
    return [sample(random, shape, dtype) for shape in shapes]


def assert_close(got, want, dtype=None, ulps=32):
    assert_same(got, want, dtype, ulps, scale=float(np.abs(widened(want)).max(initial=1)))


def tanh_gelu(x):
    return nn.gelu(x, approximate=True)


@pytest.mark.parametrize(
    ("function", "reference", "ulps"),
    [
        *((getattr(nn, name), reference, 4) for name, reference in ACTIVATIONS.items()),
        (nn.elu, lambda x: elu(x, 1), 4),
        # At -12 these may magnify the rounding of their argument about x**2 times.
        (nn.gelu, gated(scipy.special.ndtr), 150),
        (tanh_gelu, gated(lambda x: logistic(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))), 150),
    ],
)
def test_activations_keep_their_relative_accuracy_in_the_tails(function, reference, ulps):
    size = np.concatenate([np.geomspace(1e-30, 1, 100), np.linspace(1, 9 if ulps > 4 else 80, 300), [1e30, np.inf]])
    x = np.concatenate([size, -size]).astype("float32")
    with np.errstate(all="ignore"):
        assert_same(function(x), reference(widened(x)), "float32", ulps)
    assert np.isfinite(ng.grad(lambda x: function(x).sum())(ng.asarray(x)).asnumpy()).all()


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (tanh_gelu, [(7,)]),
        (nn.elu, [(2, 5), (5,)]),
        (lambda x: nn.cross_entropy(x, [[2, 0], [1, 1]], axis=1) ** 2, [(2, 3, 2)]),
        (nn.leaky_relu, [(2, 5), (5,)]),
        (lambda x, w, b: nn.linear(x, w, b) ** 2, [(2, 3), (4, 3), (4,)]),
        (lambda x, g, b: nn.group_norm(x, 2, g, b), [(2, 4, 3), (4,), (4,)]),
        (lambda x, g, b: nn.batch_norm(x, None, None, g, b), [(3, 2, 2), (2,), (2,)]),
        (lambda x, m, v, g, b: nn.batch_norm(x, m, v * v, g, b, False), [(3, 2), *[(2,)] * 4]),
        (lambda q, k, v, bias: attend(q, k, v, bias, is_causal=True), [(2, 3, 2), (4, 2), (4, 2), (1, 4)]),
    ],
)
def test_two_orders_of_derivatives(function, shapes):
    assert ng.gradcheck(function, *samples(*shapes), order=2)


def test_masked_softmax_ignores_what_is_masked():
    x, mask = ng.array([[0.0, np.nan, 0.0], [np.inf, 1.0, 2.0]]), ng.array([[5, 0, -1], [0, 0, 0]])
    out, pullback = ng.vjp(lambda x: nn.masked_softmax(x, mask), x)
    assert out.tolist() == [[0.5, 0, 0.5], [0, 0, 0]]
    assert pullback(ng.array([[1.0, 2, 3]] * 2))[0].tolist() == [[-0.5, 0, 0.5], [0, 0, 0]]


def test_linear_embedding_and_one_hot():
    x, weight, bias = samples((2, 5, 3), (4, 3), (4,))
    assert_close(nn.linear(x, weight, bias), x @ weight.T + bias)
    assert_close(nn.linear(x[0, 0], weight), weight @ x[0, 0])
    indices = np.array([[3, 0], [3, 1]], "uint8")
    out, pullback = ng.vjp(lambda weight: nn.embedding(indices, weight), ng.asarray(weight))
    assert_same(out, weight[indices], ulps=0)
    assert pullback(ng.ones_like(out))[0][:, 0].tolist() == [1, 1, 0, 2]
    assert_same(nn.one_hot(indices, 300), np.eye(300, dtype="float32")[indices], ulps=0)
    assert_same(nn.one_hot(2, 3, "bool"), [False, False, True])


def test_dropout_follows_the_mode_and_masks_its_gradient_alike():
    ng.random.seed(0)
    x = leaf(np.ones((100, 200), "float32").T)
    assert (nn.dropout(x, 0.75) == 1).all()
    for function in (nn.dropout, ng.jit(nn.dropout, strict=True)):
        with ng.autograd.record():
            assert (nn.dropout(x, 0.75, training=False) == 1).all()
            first, out = function(x, 0.75), function(x, 0.75)
        out.backward()
        assert_same(x.grad, out.asnumpy(), ulps=0)
        assert (first != out).any()
        assert set(np.unique(out.asnumpy())) == {0, 4}
        assert scipy.stats.binomtest(int((out == 0).sum()), x.size, 0.75).pvalue > 0.001
    assert nn.dropout([np.inf, np.nan], 1, True).tolist() == [0, 0]


def test_normalizations_choose_their_axes():
    x, gamma, beta, plane = samples((3, 6, 4, 5), (6,), (6,), (6, 5))
    scale, shift = gamma[:, None, None], beta[:, None, None]
    grouped = standardized(x.reshape(3, 2, -1), -1).reshape(x.shape)
    assert_close(nn.group_norm(x, 2, gamma, beta), grouped * scale + shift)
    assert_close(nn.instance_norm(x, None, beta), standardized(x, (2, 3)) + shift)
    assert_close(nn.layer_norm(x, plane, None, (1, -1), 0.5), standardized(x, (1, 3), 0.5) * plane[:, None])
    assert nn.layer_norm(x[:0]).shape == nn.group_norm(x[:0], 3).shape == (0, 6, 4, 5)


def test_layer_norm_in_float16_rounds_once_and_survives_a_large_mean():
    x, gamma, beta = samples((4, 300), (300,), (300,), dtype="float16")
    x = x * 100 + 3000
    want = standardized(widened(x), -1) * widened(gamma) + widened(beta)
    assert (nn.layer_norm(x, gamma, beta).asnumpy() == want.astype("float16")).mean() > 0.99


@each_way
def test_batch_norm_updates_its_statistics_once_per_call(prepare):
    data, gamma = samples((5, 3, 4), (3,))
    x, mean, variance = leaf(data), ng.zeros(3, "float64"), ng.ones(3, "float64")
    layer = prepare(lambda x: nn.batch_norm(x, mean, variance, gamma, momentum=0.25))
    with ng.autograd.record():
        out = layer(x) + layer(x)
    out.backward()
    assert_close(out, 2 * standardized(data, (0, 2)) * gamma[:, None])
    kept = 0.75**2
    want_mean, want_variance = (1 - kept) * data.mean((0, 2)), kept + (1 - kept) * data.var((0, 2), ddof=1)
    assert_close(layer(x), (data - want_mean[:, None]) * (gamma / np.sqrt(want_variance + 1e-5))[:, None])
    nn.batch_norm(data[:0], mean, variance, training=True)
    assert_close(mean, want_mean)
    assert_close(variance, want_variance)


def test_cross_entropy_options():
    (logits,), labels = samples((2, 5, 3)), np.array([[0, -100, 4], [1, 1, -100]])
    log_probabilities, counts = scipy.special.log_softmax(logits, 1), labels >= 0
    targets = 0.8 * np.eye(5)[labels * counts].mT + 0.2 / 5
    losses = -(targets * log_probabilities).sum(1)
    options = {"label_smoothing": 0.2, "ignore_index": -100}
    assert_close(nn.cross_entropy(logits, labels, 1, reduction="none", **options), losses * counts)
    assert_close(nn.cross_entropy(logits, labels, 1, **options), losses[counts].mean())
    assert_close(nn.cross_entropy(logits, targets, 1, reduction="sum"), losses.sum())
    assert nn.cross_entropy([0.0, -np.inf], [1.0, 0.0]) == 0

    weight = np.array([0.5, 2, 0, 1, 3])
    losses, total = -(targets * weight[:, None] * log_probabilities).sum(1), weight[labels[counts]].sum()
    assert_close(nn.cross_entropy(logits, labels, 1, weight=weight, **options), losses[counts].sum() / total)
    assert_close(nn.cross_entropy(logits, targets, 1, weight=weight), losses.mean())
    with pytest.raises(ValueError, match="a weight for each of 5 classes"):
        nn.cross_entropy(logits, labels, 1, weight=weight[:3])


@pytest.mark.peers
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("label_smoothing", [0.0, 0.2])
@pytest.mark.parametrize("kind", ["integers", "some ignored", "probabilities"])
def test_class_weights_are_pytorchs(kind, label_smoothing, reduction):
    import torch

    logits, scores = samples((2, 5, 3), (2, 5, 3))
    labels = scipy.special.softmax(scores, 1) if kind == "probabilities" else np.array([[0, 2, 4], [1, 1, 3]])
    options = {"reduction": reduction, "label_smoothing": label_smoothing}
    options |= {"ignore_index": 1} if kind == "some ignored" else {}
    weight, tensor = np.array([0.5, 2, 0, 1, 3]), torch.tensor(logits, requires_grad=True)
    out = torch.nn.functional.cross_entropy(tensor, torch.tensor(labels), torch.tensor(weight), **options)
    ours = with_gradients(lambda x: nn.cross_entropy(x, labels, 1, weight=weight.tolist(), **options))
    for function in (ours, ng.jit(ours, strict=True)):
        for got, want in zip(
            function(ng.array(logits)), [out, *torch.autograd.grad(out, tensor, out, True)], strict=True
        ):
            assert_close(got, want.detach().numpy())


@pytest.mark.parametrize(
    ("queries", "keys", "mask_shape", "is_causal"),
    [(193, 230, (4, 1, 1, 230), True), (230, 180, (230, 180), True), (200, 190, (200, 1), False)],
)
def test_attention_in_several_blocks(queries, keys, mask_shape, is_causal):
    data = samples((4, 4, queries, 3), (4, 1, keys, 3), (4, keys, 2), mask_shape)
    hidden = np.where(np.tri(queries, keys) if is_causal else True, 0, -np.inf)

    def plainly(query, key, value, mask):
        return nn.softmax(query @ key.mT / 3**0.5 + mask + hidden) @ value

    blockwise = with_gradients(lambda *arrays: attend(*arrays, is_causal=is_causal))
    arrays = list(map(ng.asarray, data))
    want = [attention(*data[:3], data[3] + hidden), *(g.asnumpy() for g in with_gradients(plainly)(*arrays)[1:])]
    for function in (blockwise, ng.jit(blockwise, strict=True)):
        for got, expected in zip(function(*arrays), want, strict=True):
            assert_close(got, expected, ulps=256)


@pytest.mark.parametrize(
    ("argnums", "count"), [((0, 1, 2), 5), ((0, 1, 2, 3), 5), ((0, 1), 4), ((0, 2), 4), ((1,), 3), ((2,), 2), ((3,), 2)]
)
def test_attention_gradients_share_their_products(argnums, count, monkeypatch):
    arrays, tasks, schedule = list(map(ng.asarray, samples((5, 4), (6, 4), (6, 3), (5, 6)))), [], targets.schedule

    def gradients(function):
        return ng.grad(lambda *arrays: ng.sin(function(*arrays)).sum(), argnums)(*arrays)

    want = gradients(lambda query, key, value, mask: nn.softmax(query @ key.mT / 2 + mask) @ value)
    monkeypatch.setattr(targets, "schedule", lambda named, *rest: tasks.extend(named) or schedule(named, *rest))
    forget_plans()
    for got, expected in zip(gradients(attend), want, strict=True):
        assert_close(got, expected.asnumpy(), ulps=256)
    products = Counter(label for label, task in tasks if isinstance(task, Product))
    assert products == {"scaled_dot_product_attention": 2, "attention_backward": count}


def test_attention_has_second_derivatives_by_every_input():
    assert ng.gradcheck(partial(attend, is_causal=True), *samples((3, 2), (3, 2), (3, 2), (3, 3)), order=2)


def test_attention_with_everything_masked_or_empty():
    query, key, value = map(ng.asarray, samples((3, 4), (5, 4), (5, 2)))
    mask = np.arange(5) < np.array([[0], [2], [5]])
    out, *gradients = with_gradients(lambda *arrays: attend(*arrays, mask))(query, key, value)
    assert_close(out, attention(*map(np.asarray, (query, key, value)), np.where(mask, 0, -np.inf)))
    assert all(np.isfinite(g.asnumpy()).all() for g in gradients)
    assert with_gradients(attend)(query, key[:0], value[:0])[0].tolist() == [[0, 0]] * 3
    assert with_gradients(attend)(query[:0], key, value)[2].tolist() == [[0] * 4] * 5


@pytest.mark.parametrize("wrap", [lambda f: f, ng.jit], ids=["eager", "compiled"])
def test_attention_needs_linear_memory(wrap, monkeypatch, device):
    schedule = CpuSchedule if device == "cpu" else GpuSchedule
    workspaces, launcher = [], schedule.launcher
    monkeypatch.setattr(schedule, "launcher", lambda self: workspaces.append(self.workspace_bytes) or launcher(self))
    forget_plans()
    length = 3072
    wrap(with_gradients(attend))(*map(ng.asarray, samples(*[(length, 4)] * 3, dtype="float32")))
    assert max(workspaces) < 8 * 96 * length * 4  # a few blocks; all the weights would be 32


X = np.ones((2, 4), "float32")


@pytest.mark.parametrize(
    ("error", "name", "arguments", "keywords"),
    [
        (TypeError, "gelu", (X, "none"), {}),
        (TypeError, "masked_softmax", (X, X), {}),
        (ValueError, "masked_softmax", (X, [True] * 3), {}),
        (ValueError, "linear", (X, X.T), {}),
        (ValueError, "linear", (X, X, X[0]), {}),
        (ValueError, "dropout", (X, 1.5), {}),
        (IndexError, "embedding", ([2], X), {}),
        (IndexError, "embedding", ([-1], X), {}),
        (TypeError, "embedding", ([0.0], X), {}),
        (IndexError, "one_hot", ([3], 3), {}),
        (IndexError, "cross_entropy", (X, [0, 4]), {}),
        (IndexError, "cross_entropy", (X, [0, -1]), {"ignore_index": -100}),
        (ValueError, "cross_entropy", (X, [0]), {}),
        (ValueError, "cross_entropy", (X, [0.0, 1.0]), {}),
        (ValueError, "cross_entropy", (X, X), {"ignore_index": 0}),
        (ValueError, "cross_entropy", (X, X), {"reduction": "max"}),
        (ValueError, "layer_norm", (X, [1.0]), {}),
        (ValueError, "rms_norm", (X, X), {}),
        (ValueError, "group_norm", (X, 3), {}),
        (ValueError, "instance_norm", (X,), {}),
        (ValueError, "batch_norm", (X[:1], None, None), {}),
        (ValueError, "batch_norm", (X, X[0], None), {}),
        (TypeError, "batch_norm", (X, [0.0] * 4, [1.0] * 4), {"training": True}),
        (ValueError, "scaled_dot_product_attention", (X, X.T, X), {}),
        (ValueError, "scaled_dot_product_attention", (X, X, X[:1]), {}),
        (ValueError, "scaled_dot_product_attention", (X, X, X, X), {}),
        (TypeError, "scaled_dot_product_attention", (X, X, X, [1, 0]), {}),
    ],
)
def test_bad_arguments(error, name, arguments, keywords):
    raises = raises_when_run if error is IndexError else pytest.raises  # only indices are checked by a kernel
    with raises(error, match=name):
        getattr(nn, name)(*arguments, **keywords)


CLASSES, VISIBLE = np.array([[0, 4, 2], [1, 1, 3]]), np.tri(6, 7, 1, dtype=bool)
PYTORCH_NAMES = {"log_sigmoid": "logsigmoid", "hard_swish": "hardswish"}


def same_call(name, *shapes):
    def theirs(torch, *arrays):
        return getattr(torch.nn.functional, PYTORCH_NAMES.get(name, name))(*arrays)

    return pytest.param(getattr(nn, name), theirs, shapes, id=name)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("ours", "theirs", "shapes"),
    [
        *(same_call(name, (50,)) for name in [*ACTIVATIONS, "gelu", "elu", "leaky_relu"] if name != "hard_sigmoid"),
        # The gradient of PyTorch's own hardsigmoid has 1 / 6 rounded to float32.
        (nn.hard_sigmoid, lambda t, x: t.nn.functional.relu6(x + 3) / 6, [(50,)]),
        same_call("linear", (2, 3, 4), (5, 4), (5,)),
        same_call("scaled_dot_product_attention", (2, 6, 4), (2, 7, 4), (2, 7, 3), (6, 7)),
        (tanh_gelu, lambda t, x: t.nn.functional.gelu(x, approximate="tanh"), [(50,)]),
        (nn.layer_norm, lambda t, x, g, b: t.layer_norm(x, (9,), g, b), [(4, 9), (9,), (9,)]),
        (nn.rms_norm, lambda t, x, g: t.rms_norm(x, (9,), g, 1e-5), [(4, 9), (9,)]),
        (
            lambda x, g, b: nn.group_norm(x, 2, g, b),
            lambda t, x, g, b: t.group_norm(x, 2, g, b),
            [(3, 4, 5), (4,), (4,)],
        ),
        (nn.instance_norm, lambda t, x, g: t.nn.functional.instance_norm(x, weight=g), [(3, 4, 5), (4,)]),
        (
            lambda x, g, b: nn.batch_norm(x, None, None, g, b, True),
            lambda t, x, g, b: t.nn.functional.batch_norm(x, None, None, g, b, True),
            [(3, 4, 5), (4,), (4,)],
        ),
        (lambda w: nn.embedding(CLASSES, w), lambda t, w: t.embedding(w, t.tensor(CLASSES)), [(5, 3)]),
        (
            lambda x: nn.cross_entropy(x, CLASSES, 1, label_smoothing=0.25, ignore_index=1),
            lambda t, x: t.nn.functional.cross_entropy(x, t.tensor(CLASSES), label_smoothing=0.25, ignore_index=1),
            [(2, 5, 3)],
        ),
        (
            lambda x, p: nn.cross_entropy(x, nn.softmax(p), label_smoothing=0.25),
            lambda t, x, p: t.nn.functional.cross_entropy(x, p.softmax(-1), label_smoothing=0.25),
            [(4, 5), (4, 5)],
        ),
        (
            lambda *arrays: attend(*arrays, VISIBLE, scale=0.3),
            lambda t, *arrays: t.nn.functional.scaled_dot_product_attention(*arrays, t.tensor(VISIBLE), scale=0.3),
            [(6, 4), (7, 4), (7, 3)],
        ),
        (
            lambda *arrays: attend(*arrays, is_causal=True),
            lambda t, *arrays: t.nn.functional.scaled_dot_product_attention(*arrays, is_causal=True),
            [(6, 4), (7, 4), (7, 3)],
        ),
    ],
)
def test_against_pytorch(ours, theirs, shapes):
    import torch

    data = [2 * x for x in samples(*shapes)]
    tensors = [torch.tensor(x, requires_grad=True) for x in data]
    out = theirs(torch, *tensors)
    want = out, *torch.autograd.grad(out, tensors, out.detach())
    for got, expected in zip(with_gradients(ours)(*map(ng.asarray, data)), want, strict=True):
        assert_close(got, expected.detach().numpy(), ulps=256)


@pytest.mark.parametrize("half", ["float16", pytest.param("bfloat16", marks=pytest.mark.nightly)])
@pytest.mark.parametrize("record", [r for r in networks.ELEMENTWISE if r.arity == 1], ids=lambda record: record.name)
def test_activations_of_every_finite_half_precision_number(record, half):
    x = np.arange(65536, dtype="uint16").view(half)
    with np.errstate(all="ignore"):
        x = x[np.isfinite(x)]
        assert_same(record.function(x), record.reference(widened(x)), half)
