"""MXNet's optimizers and update operators, in both of its versions."""

import numpy as np
import pytest
from numpy.linalg import norm

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.mxnet.ndarray import contrib_updates

nd = mx.nd
WEIGHT, GRADS = [[1, -2, 0.5]], [[[0.3, 1, -2]], [[-1, 0.2, 0.5]], [[0.6, -0.4, 1.5]]]
COMMON = {"wd": 0.2, "rescale_grad": 0.5, "clip_gradient": 0.4}

# From MXNet 1.9.1: the weight after three steps; and for operators, after one, with the first element of each state.
OPTIMIZERS = [
    ("sgd", {"momentum": 0.9}, [0.9893376, -1.988306, 0.4964643]),
    ("nag", {}, [0.99351, -1.991006, 0.494495]),
    ("signum", {"momentum": 0}, [0.984032, -1.997964, 0.4869861]),
    ("dcasgd", {"lamda": 20}, [0.9935836, -1.99103, 0.494571]),
    ("lars", {"momentum": 0.9, "eta": 0.5, "eps": 0.1}, [0.9933192, -1.989269, 0.4946356]),
    ("lbsgd", {}, [0.99351, -1.991006, 0.494495]),
    ("adam", {"epsilon": 0.01}, [0.9991753, -1.999538, 0.5003126]),
    ("adamax", {}, [0.9971939, -2.000175, 0.5013032]),
    ("nadam", {}, [0.9988346, -1.999169, 0.4997375]),
    ("ftml", {}, [0.9899924, -1.994696, 0.4988552]),
    ("ftrl", {}, [0.1227144, -0.5842973, 0.1271374]),
    ("lamb", {}, [0.9982279, -2.002325, 0.4997391]),
    ("adagrad", {"eps": 0.1}, [0.9923387, -1.994166, 0.4946674]),
    ("adadelta", {}, [0.504823, -1.02654, 0.2454142]),
    ("rmsprop", {"gamma1": 0.8, "epsilon": 0.1}, [0.9988238, -1.998405, 0.4992329]),
    ("rmsprop", {"gamma2": 0.5, "centered": True}, [0.9951269, -1.998475, 0.5005753]),
]
OPERATORS = [
    ("sgd_update", {}, [0.965, -2, 0.53], []),
    ("sgd_mom_update", {"momentum": 0.9}, [1.415, -1.55, 0.98], [0.415]),
    ("signsgd_update", {}, [0.88, -2.06, 0.59], []),
    ("signum_update", {"momentum": 0.9, "wd_lh": 0.1}, [1.09, -1.88, 0.595], [0.415]),
    ("adam_update", {}, [0.915969, -2.079713, 0.4289674], [0.485, 0.3331225]),
    ("ftml_update", {"t": 2, "beta2": 0.75}, [0.884894, -1.915674, 0.4731318], [5.125711, 0.280625, -4.535711]),
    ("ftrl_update", {}, [-0.02773405, -0.196852, 0.02990828], [0.4583258, 0.3558334]),
    ("rmsprop_update", {}, [0.949541, -2.014502, 0.5575554], [0.481125]),
    ("rmspropalex_update", {}, [1.167418, -1.791395, 0.7886455], [0.481125, 0.3341667, 0.1674181]),
]


def array(values, dtype="float32", device=None):
    return mx.dialects.ND.wrap(ng.array(values, dtype, device))


def assert_close(x, want, rtol=2e-6):
    np.testing.assert_allclose(x.asnumpy().ravel(), np.ravel(want), rtol=rtol)


def trained(optimizer, dtype="float32"):
    updater, weight = mx.optimizer.get_updater(optimizer), array(WEIGHT, dtype)
    for grad in GRADS:
        updater(0, array(grad, dtype), weight)
    return weight


@pytest.mark.parametrize(("name", "options", "want"), OPTIMIZERS)
def test_formulas_and_defaults_of_1_9(name, options, want):
    assert_close(trained(mx.optimizer.create(name, **COMMON, **options)), want)


def test_a_trainer_updates_in_the_order_of_the_keys():
    net = mx.gluon.nn.Dense(1, in_units=1)
    net.initialize(mx.init.One())
    trainer = mx.gluon.Trainer(net.collect_params(), "nadam", {"learning_rate": 0.5})
    for _ in range(2):
        with mx.autograd.record():
            loss = net(array([[3]])) ** 2
        loss.backward()
        trainer.step(1)
    assert_close(nd.concat(net.weight.data()[0], net.bias.data(), dim=0), [0.4226815, -0.74616444], 1e-5)  # from 1.9.1


class Version2:
    """MXNet 2.0's update rules with its defaults, in NumPy.

    Each takes the weight, the rescaled gradient, a list of states and the step's number, and gives the new weight.
    """

    def sgd(w, g, s, t):
        return w - 0.1 * decayed(g, w)

    def nag(w, g, s, t):
        s[0] = 0.9 * s[0] - 0.1 * decayed(g, w)
        return w + 0.9 * s[0] - 0.1 * decayed(g, w)

    def dcasgd(w, g, s, t):
        g, change, s[0] = decayed(g, w), (w - s[0]) * (t > 1), w
        return w - 0.1 * (g + 0.04 * g**2 * change)

    def lars(w, g, s, t):
        trust = 0.001 * norm(w) / (norm(g) + COMMON["wd"] * norm(w) + 1e-8)
        return w - 0.1 * trust * decayed(g, w)

    def adam(w, g, s, t):
        return w - adam_step(decayed(g, w), s, t, 1e-8)

    def adamw(w, g, s, t):
        """As its fused operator, which is the default, and decays the weight from before the step."""
        return w - adam_step(clipped(g), s, t, 1e-6) - adam_rate(t) * COMMON["wd"] * w

    def adamax(w, g, s, t):
        g = decayed(g, w)
        s[0], s[1] = 0.9 * s[0] + 0.1 * g, np.maximum(0.999 * s[1], abs(g))
        return w - 0.002 / (1 - 0.9**t) * s[0] / (s[1] + 1e-8)

    def ftml(w, g, s, t):
        g = decayed(g, w)
        s[0] = 0.999 * s[0] + 0.001 * g**2
        d = (np.sqrt(s[0] / (1 - 0.999**t)) + 1e-8) * (1 - 0.6**t) / 0.0025
        s[1], s[2] = d, 0.6 * s[2] + 0.4 * g - (d - 0.6 * s[1]) * w
        return -s[2] / d

    def adagrad(w, g, s, t):
        s[0] += decayed(g, w) ** 2
        return w - 0.01 * decayed(g, w) / (np.sqrt(s[0]) + 1e-6)

    def adadelta(w, g, s, t):
        s[0] = 0.9 * s[0] + 0.1 * decayed(g, w) ** 2
        delta = np.sqrt((s[1] + 1e-6) / (s[0] + 1e-6)) * decayed(g, w)
        s[1] = 0.9 * s[1] + 0.1 * delta**2
        return w - delta

    def rmsprop(w, g, s, t):
        s[0] = 0.9 * s[0] + 0.1 * decayed(g, w) ** 2
        return w - 0.001 * decayed(g, w) / (np.sqrt(s[0]) + 1e-8)


def clipped(g):
    return np.clip(g, -COMMON["clip_gradient"], COMMON["clip_gradient"])


def decayed(g, w):
    """Version 2.0 adds the weight decay after clipping."""
    return clipped(g) + COMMON["wd"] * w


def adam_rate(t):
    return 0.001 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)


def adam_step(g, s, t, epsilon):
    s[0], s[1] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g**2
    return adam_rate(t) * s[0] / (np.sqrt(s[1]) + epsilon)


@pytest.mark.parametrize("name", [name for name in vars(Version2) if not name.startswith("_")])
def test_formulas_and_defaults_of_2_0(name, mxnet_version):
    """In float64, where a wrong epsilon shows."""
    mxnet_version("2.0")
    want, states = np.array(WEIGHT), [0, 0, 0]
    for t, grad in enumerate(np.array(GRADS), 1):
        want = getattr(Version2, name)(want, COMMON["rescale_grad"] * grad, states, t)
    optimizer = mx.optimizer.create(name, **COMMON, use_fused_step=name == "adamw", aggregate_num=4, lazy_update=False)
    assert_close(trained(optimizer, "float64"), want, rtol=1e-13)


@pytest.mark.parametrize(("version", "rates", "first"), [("1.9", [3, 0.001], "momentum"), ("2.0", [0.1, 0.001], "lr")])
def test_arguments_by_version(version, rates, first, mxnet_version):
    mxnet_version(version)
    made = [
        mx.optimizer.create(name, lr_scheduler=mx.lr_scheduler.FactorScheduler(1, base_lr=3))
        for name in ("sgd", "adam")
    ]
    assert [each.learning_rate for each in made] == rates
    assert getattr(mx.optimizer.SGD(0.75), first) == 0.75
    assert mx.optimizer.RMSProp(gamma1=0.5).rho == mx.optimizer.RMSProp(rho=0.5).gamma1 == 0.5
    assert mx.optimizer.AdaGrad(eps=0.5).epsilon == mx.optimizer.AdaGrad(epsilon=0.5).float_stable_eps == 0.5
    named = mx.optimizer.SGD(wd=1, param_idx2name={0: "a_weight", 1: "a_bias"})
    assert named._get_wds([0, 1]) == [1, version == "2.0"]
    with pytest.raises(TypeError, match="same argument"):
        mx.optimizer.RMSProp(rho=0.5, gamma1=0.5)


def test_lars_corrects_its_momentum_for_a_new_rate():
    updater = mx.optimizer.get_updater(mx.optimizer.LARS(momentum=0.5, param_idx2name={0: "bias"}))
    weight = array([0])
    for rate in (1, 4):
        updater.optimizer.set_learning_rate(rate)
        updater(0, array([1]), weight)
    assert weight.tolist() == [-1 - (4 * 0.5 + 4)]


class OldStyle(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        self.seen = {type(weight)}
        return [weight * 0]

    def update(self, index, weight, grad, state):
        self._update_count(index)
        self.seen |= {type(weight), type(grad), type(state[0])}
        state[0] = state[0] + grad + self._get_wd(index)
        weight -= self._get_lr(index) * state[0]


class NewStyle(mx.optimizer.Optimizer):
    create_state = OldStyle.create_state

    def step(self, indices, weights, grads, states):
        for each in zip(indices, weights, grads, states, strict=True):
            OldStyle.update(self, *each)


class NewStyleFused(mx.optimizer.Optimizer):
    create_state, fused_step = NewStyle.create_state, NewStyle.step


class OwnMasters(OldStyle):
    def update_multi_precision(self, index, weight, grad, state):
        assert isinstance(index, int)
        super().update_multi_precision(index, weight, grad, state)


@pytest.mark.parametrize("version", ["1.9", "2.0"])
@pytest.mark.parametrize("kind", [OldStyle, NewStyle, NewStyleFused, OwnMasters])
def test_users_optimizers_get_the_dialects_arrays(kind, version, mxnet_version):
    mxnet_version(version)
    mx.optimizer.register(kind)
    optimizer = mx.optimizer.create(kind.__name__, learning_rate=0.5, wd=1, multi_precision=True)
    weights = [ng.ones(2), ng.ones(2, "float16")]
    weights[0].attach_grad()
    states = [optimizer.create_state_multi_precision(*each) for each in enumerate(weights)]
    with mx.autograd.record():
        for _ in range(2):
            optimizer.update_multi_precision([0, 1], weights, [ng.ones(2), ng.full(2, 3, "float16")], states)
    assert [w.tolist() for w in weights] == [[-2, -2], [-5, -5]]
    assert states[1][0].dtype == np.float32
    assert (optimizer.seen, optimizer.num_update) == ({nd.NDArray if version == "1.9" else mx.np.ndarray}, 2)


def test_subclasses_of_built_in_optimizers():
    class Doubled(mx.optimizer.SGD):
        def update(self, index, weight, grad, state):
            super().update(index, weight, 2 * grad, state)

    class DoubledRate(mx.optimizer.SGD):
        def _get_lr(self, index):
            return 2 * super()._get_lr(index)

    options = {"momentum": 0.5, "multi_precision": True}
    want = trained(mx.optimizer.SGD(learning_rate=0.5, **options), "float16").tolist()
    for kind in (Doubled, DoubledRate):
        assert trained(kind(learning_rate=0.25, **options), "float16").tolist() == want


def test_updaters_count_by_device_and_move_loaded_states():
    optimizer = mx.optimizer.Adam(0.5)
    updaters, weights = (
        [mx.optimizer.get_updater(optimizer) for _ in "ab"],
        [array([1], device=mx.cpu(k)) for k in (0, 1)],
    )
    for updater, weight in zip(updaters, weights, strict=True):
        updater(0, weight * 2, weight)
    assert (optimizer.num_update, weights[0].tolist()) == (1, weights[1].tolist())
    loaded = mx.optimizer.get_updater(mx.optimizer.SGD())
    loaded.set_states(updaters[0].get_states(dump_optimizer=True))
    for updater, weight in zip((updaters[0], loaded), weights, strict=True):
        updater(0, weight * 2, weight)
    assert weights[0].tolist() == weights[1].tolist()


@pytest.mark.parametrize("out", ["none", "weight", "other"])
@pytest.mark.parametrize(("name", "options", "want", "want_states"), OPERATORS)
def test_operators(name, options, want, want_states, out):
    weight, grad = array(WEIGHT), array(GRADS[0])
    states = [array([[1 / (k + 2)] * 3]) for k in range(len(want_states))]
    target = {"none": None, "weight": weight, "other": array([[0, 0, 0]])}[out]
    result = getattr(nd, name)(weight, grad, *states, lr=0.1, out=target, **COMMON, **options)
    assert isinstance(result, nd.NDArray)
    assert_close(result if target is None else target, want)
    assert_close(weight, want if out == "weight" else WEIGHT)
    assert_close(grad, GRADS[0])
    assert [state.asnumpy()[0, 0] for state in states] == pytest.approx(want_states, rel=2e-6)


@pytest.mark.parametrize("prefix", ["", "multi_", "preloaded_multi_"])
def test_master_weight_operators(prefix):
    rows = [[array([1, 2], "float16"), array([2, 4], "float16"), array([1, 1]), array([1.0001, 2])] for _ in "ab"]
    update, data, outs = getattr(nd, f"{prefix}mp_sgd_mom_update"), rows[0] + rows[1], [row[0] for row in rows]
    if prefix == "":
        for row, lr, wd in zip(rows, (1, 2), (0, 1), strict=True):
            update(*row, lr, 0.5, wd, out=row[0], lazy_update=True)
    elif prefix == "multi_":
        update(*data, lrs=[1, 2], wds=(0, 1), momentum=0.5, num_weights=2, out=outs)
    else:
        update(*data, array([1, 2]), array([0, 1]), momentum=0.5, num_weights=2, out=outs)
    assert [out.tolist() for out in outs] == [[-0.5, -1.5], [-4.5, -9.5]]
    assert_close(rows[0][3], [-0.4999, -1.5])
    assert_close(rows[1][2], [-5.5002, -11.5])


def test_lamb_in_phases_and_at_once():
    want = array(WEIGHT)
    mx.optimizer.get_updater(mx.optimizer.LAMB(0.1, upper_bound=2, **COMMON))(0, array(GRADS[0]), want)

    def start(dtype="float32"):
        return array(WEIGHT, dtype), array(GRADS[0]), array([[0, 0, 0]]), array([[0, 0, 0]])

    def norms(*arrays):
        return [array([np.linalg.norm(x.asnumpy())]) for x in arrays]

    weight, *rest = start()
    g = nd.lamb_update_phase1(weight, *rest, t=1, **COMMON)
    assert_close(nd.lamb_update_phase2(weight, g, *norms(weight, g), lr=0.1, upper_bound=2), want.asnumpy())
    half, *rest = start("float16")
    g = nd.mp_lamb_update_phase1(half, *rest, weight, t=1, **COMMON)
    nd.mp_lamb_update_phase2(half, g, *norms(weight, g), weight, lr=0.1, upper_bound=2, out=half)
    assert_close(weight, want.asnumpy())
    assert_close(half, want.asnumpy().astype("float16"))
    lists, options = [[x] for x in start()], {"rescale_grad": 0.5, "clip_gradient": 0.4, "upper_bound": 2}
    assert_close(contrib_updates.multi_lamb_update(*lists, [1], [0.1], [0.2], **options), want.asnumpy())


def test_adamw_operator_skips_a_step_that_overflowed():
    weight, grad, mean, var = array([4]), array([8]), array([0]), array([0])
    options = {"lr": 0.25, "eta": 0.5, "beta1": 0.5, "beta2": 0.75, "epsilon": 0, "wd": 0.25, "out": weight}
    for scale, want in ((np.nan, [4, 0, 0]), (0.5, [4 - 0.5 * (0.25 + 1), 2, 4])):
        contrib_updates.adamw_update(weight, grad, mean, var, array([scale]), **options)
        assert [x.item() for x in (weight, mean, var)] == want


def test_helpers_of_lars():
    arrays = array([300, 400], "float16"), array([0])
    sums = nd.multi_sum_sq(*arrays, num_arrays=2)
    assert (sums.dtype, sums.tolist()) == (np.float32, [250_000, 0])
    rates = nd.multi_lars(array([2, 3]), sums, array([100, 4]), array([0.01, 0]), eta=0.1, eps=10, rescale_grad=0.5)
    assert_close(rates, [2 * 0.1 * 500 / (5 + 5 + 10), 3])
    nd.reset_arrays(*arrays, num_arrays=2)
    assert arrays[0].tolist() == [0, 0]


def test_operators_compile_with_a_changing_rate():
    weight, momentum = array([1, 2]), array([0, 0])
    step = ng.jit(lambda w, g, m, lr: nd.sgd_mom_update(w, g, m, lr=lr, momentum=0.5, out=w), strict=True)
    for lr in (1.0, 2.0):
        step(weight, array([1, 1]), momentum, lr)
    assert weight.tolist() == [-2.5, -1.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.sgd_update(x, x), "needs lr"),
        (lambda x: nd.sgd_update(x, x, lr=1, momentum=0.9), "momentum"),
        (lambda x: nd.multi_sgd_update(x, x, lrs=[1, 1], wds=[0, 0], num_weights=2), "takes 4 arrays"),
        (lambda x: nd.multi_sgd_update(x, x, lrs=[1, 1], wds=[0]), "1 each of lrs and wds"),
        (lambda x: nd.multi_sum_sq(x, num_arrays=2), "num_arrays=2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(array([1]))
