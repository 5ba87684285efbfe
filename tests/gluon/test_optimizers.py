"""Optimizers against their published formulas, and schedules of the learning rate."""

import copy
import json
import pickle

import numpy as np
import pytest

import numbagrad as ng
from numbagrad.gluon import Parameter, lr_scheduler, optimizer
from numbagrad.gluon.optimizer import fusing
from numbagrad.graph.explaining import explain
from numbagrad.graph.trace import Trace

pytestmark = pytest.mark.every_device(share=0.08)
WEIGHT, *GRADS = np.random.default_rng(0).normal(size=(5, 3, 4)).astype("float32")
LR, WD, RESCALE, CLIP = 0.05, 0.2, 0.5, 0.4
norm = np.linalg.norm


def clipped(g):
    return np.clip(g * RESCALE, -CLIP, CLIP)


def moments(s, g, t):
    s[0], s[1] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g**2
    return s[0] / (1 - 0.9**t), s[1] / (1 - 0.999**t)


def corrected(t):
    return LR * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)


class Reference:
    """The published formulas in float64. Each takes the weight, the raw gradient, a list of states and the step."""

    def sgd(w, g, s, t, lr=LR):
        s[0] = 0.9 * s[0] - lr * (clipped(g) + WD * w)
        return w + s[0]

    def nag(w, g, s, t):
        g = clipped(g) + WD * w
        s[0] = 0.9 * s[0] + g
        return w - LR * (g + 0.9 * s[0])

    def signum(w, g, s, t):
        s[0] = 0.9 * s[0] + 0.1 * (clipped(g) + WD * w)
        return w - LR * (0.3 * w + np.sign(s[0]))

    def dcasgd(w, g, s, t):
        g, delay, s[1] = clipped(g) + WD * w, (w - s[1]) * (t > 1), w
        s[0] = 0.9 * s[0] - LR * (g + 2 * g**2 * delay)
        return w + s[0]

    def lars(w, g, s, t):
        return Reference.sgd(w, g, s, t, LR * 0.5 * norm(w) / (RESCALE * norm(g) + WD * norm(w) + 1e-8))

    def lbsgd(w, g, s, t):
        earlier, s[1] = s[1], g
        return w if t % 2 else Reference.sgd(w, (earlier + g) / 2, s, t, LR * (1 + t / 160))

    def adam(w, g, s, t):
        moments(s, clipped(g) + WD * w, t)
        return w - corrected(t) * s[0] / (np.sqrt(s[1]) + 0.01)

    def adamw(w, g, s, t):
        moments(s, clipped(g), t)
        return w - corrected(t) * (s[0] / (np.sqrt(s[1]) + 1e-6) + WD * w)

    def adabelief(w, g, s, t):
        g = clipped(g + WD * w / RESCALE)
        s[0] = 0.9 * s[0] + 0.1 * g
        s[1] = 0.999 * s[1] + 0.001 * (g - s[0]) ** 2 + 1e-6
        return w - corrected(t) * s[0] / (np.sqrt(s[1]) + 1e-6)

    def adamax(w, g, s, t):
        g = clipped(g) + WD * w
        s[2] = np.maximum(0.999 * s[2], abs(g))
        return w - LR * moments(s, g, t)[0] / (s[2] + 1e-8)

    def nadam(w, g, s, t):
        g, mu = clipped(g) + WD * w, 0.9 * (1 - 0.5 * 0.96 ** (0.004 * np.arange(1, t + 2)))
        variance = moments(s, g, t)[1]
        ahead = (1 - mu[-2]) * g / (1 - mu[:-1].prod()) + mu[-1] * s[0] / (1 - mu.prod())
        return w - LR * ahead / (np.sqrt(variance) + 1e-8)

    def ftml(w, g, s, t):
        g = clipped(g) + WD * w
        d = (1 - 0.6**t) / LR * (np.sqrt(moments(s, g, t)[1]) + 1e-8)
        s[2], s[3] = 0.6 * s[2] + 0.4 * g - (d - 0.6 * s[3]) * w, d
        return -s[2] / d

    def ftrl(w, g, s, t):
        g = clipped(g)
        s[0], s[1] = s[0] + g - (np.sqrt(s[1] + g**2) - np.sqrt(s[1])) / LR * w, s[1] + g**2
        return np.where(abs(s[0]) > 2, (2 * np.sign(s[0]) - s[0]) / ((1 + np.sqrt(s[1])) / LR + WD), 0)

    def adagrad(w, g, s, t):
        g = clipped(g) + WD * w
        s[0] += g**2
        return w - LR * g / (np.sqrt(s[0]) + 0.01)

    def groupadagrad(w, g, s, t):
        g = clipped(g) + WD * w
        s[0] += (g**2).mean(1, keepdims=True)
        return w - LR * g / (np.sqrt(s[0]) + 1e-6)

    def adadelta(w, g, s, t):
        g = clipped(g) + WD * w
        s[0] = 0.9 * s[0] + 0.1 * g**2
        delta = np.sqrt((s[1] + 0.01) / (s[0] + 0.01)) * g
        s[1] = 0.9 * s[1] + 0.1 * delta**2
        return w - LR * delta

    def rmsprop(w, g, s, t):
        g = clipped(g) + WD * w
        s[0] = 0.9 * s[0] + 0.1 * g**2
        return np.clip(w - LR * g / (np.sqrt(s[0]) + 0.01), -1, 1)

    def lamb(w, g, s, t):
        mean, variance = moments(s, clipped(g), t)
        direction = mean / (np.sqrt(variance) + 1e-6) + WD * w
        return w - LR * min(norm(w), 2) * direction / norm(direction)

    def lans(w, g, s, t):
        g = clipped(g / norm(g) / RESCALE)
        mean, variance = moments(s, g, t)
        a, b = (x / (np.sqrt(variance) + 1e-6) + WD * w for x in (mean, g))
        return w - LR * norm(w) * (0.9 * a / norm(a) + 0.1 * b / norm(b))


OPTIONS = {name: {} for name in vars(Reference) if not name.startswith("_")} | {
    "sgd": {"momentum": 0.9},
    "signum": {"wd_lh": 0.3},
    "dcasgd": {"momentum": 0.9, "lamda": 2},
    "lars": {"momentum": 0.9, "eta": 0.5},
    "lbsgd": {"momentum": 0.9, "batch_scale": 2},
    "adam": {"epsilon": 0.01},
    "ftrl": {"lamda1": 2},
    "adagrad": {"epsilon": 0.01},
    "adadelta": {"epsilon": 0.01},
    "rmsprop": {"epsilon": 0.01, "clip_weights": 1},
    "lamb": {"upper_bound": 2},
}


def make(name, **options):
    return optimizer.create(
        name, learning_rate=LR, wd=WD, rescale_grad=RESCALE, clip_gradient=CLIP, **OPTIONS[name], **options
    )


def trained(opt, weight, grads, state=None):
    state = opt.create_state_multi_precision(0, weight) if state is None else state
    for grad in grads:
        stored = ng.array(grad, weight.dtype, weight.device)
        opt.update_multi_precision([0], [weight], [stored], [state])
        np.testing.assert_array_equal(stored.asnumpy(), np.asarray(grad).astype(weight.dtype))
    return state


def expected(name):
    weight, state = WEIGHT.astype("float64"), [0, 0, 0, 0]
    for t, grad in enumerate(GRADS, 1):
        weight = getattr(Reference, name)(weight, grad.astype("float64"), state, t)
    return weight


@pytest.fixture
def traces(monkeypatch):
    """The traces that are made during the test."""
    made, construct = [], Trace.__init__
    monkeypatch.setattr(Trace, "__init__", lambda self, *rest: (made.append(self), construct(self, *rest))[1])
    fusing._compiled.cache_clear()
    return made


@pytest.mark.parametrize("name", OPTIONS)
def test_rule_follows_its_formula(name):
    weight = ng.array(WEIGHT)
    trained(make(name), weight, GRADS)
    np.testing.assert_allclose(weight.asnumpy(), expected(name), rtol=1e-5, atol=1e-6)


@pytest.mark.nightly
@pytest.mark.parametrize("name", OPTIONS)
def test_rule_keeps_double_precision_eagerly_too(name):
    for is_compiled in (False, True):
        weight = ng.array(WEIGHT, "float64", "cpu:1")
        ng.set_jit_enabled(is_compiled)
        try:
            trained(make(name), weight, GRADS)
        finally:
            ng.set_jit_enabled(True)
        np.testing.assert_allclose(weight.asnumpy(), expected(name), rtol=1e-8)


def test_centered_rmsprop():
    weight, want, mean, squares, velocity = ng.array(WEIGHT), WEIGHT.astype("float64"), 0, 0, 0
    trained(optimizer.RMSProp(LR, rho=0.8, momentum=0.5, centered=True), weight, GRADS)
    for g in GRADS:
        mean, squares = 0.8 * mean + 0.2 * g, 0.8 * squares + 0.2 * g**2
        velocity = 0.5 * velocity - LR * g / np.sqrt(squares - mean**2 + 1e-8)
        want += velocity
    np.testing.assert_allclose(weight.asnumpy(), want, rtol=1e-5, atol=1e-6)


def test_sgld_adds_fresh_noise_of_the_rate_as_variance():
    ng.random.seed(0)
    weight = ng.zeros(40_000)
    trained(optimizer.SGLD(0.02), weight, [np.full(40_000, 50)] * 2)
    assert weight.asnumpy().mean() == pytest.approx(-1, abs=0.005)
    assert weight.asnumpy().var() == pytest.approx(0.04, rel=0.03)


@pytest.mark.parametrize("name", ["lars", "lamb", "lans"])
def test_zero_norms_give_no_nan(name):
    weight = ng.zeros(WEIGHT.shape)
    trained(make(name), weight, [0 * WEIGHT, WEIGHT])
    assert np.array_equal(np.sign(weight.asnumpy()), -np.sign(WEIGHT))


@pytest.mark.parametrize("name", OPTIONS)
def test_changing_rates_and_settings_trace_nothing(name, traces):
    opt = make(name, lr_scheduler=lr_scheduler.CosineScheduler(9, warmup_steps=3))
    weights = [ng.array(WEIGHT), ng.array(WEIGHT)]
    states = [opt.create_state(*each) for each in enumerate(weights)]
    for t in range(6):
        opt.wd, opt.clip_gradient, opt.rescale_grad = t, np.float32(t + 1), np.float64(1 / (t + 1))
        opt.update([0, 1], weights, [ng.array(g) for g in GRADS[:2]], states)
    assert len(traces) == (2 if name == "lbsgd" else 1)
    if name not in ("lars", "lbsgd", "lamb", "lans", "groupadagrad"):  # which need sums first
        report = explain(traces[0].executable, name)
        assert "2 kernels, 1 native calls, 0 host steps" in report
        assert " 0 bytes of workspace, 0 bytes of results" in report


def test_momentum_can_change_between_steps():
    opt, weight = optimizer.SGD(1, momentum=0.5), ng.zeros(2)
    state = trained(opt, weight, [[1, 2]])
    opt.momentum = 0.25
    trained(opt, weight, [[0, 0]], state)
    opt.momentum = 0
    trained(opt, weight, [[1, 1]], state)
    assert weight.tolist() == [-2.25, -3.5]
    opt.momentum = 0.5
    with pytest.raises(ValueError, match="momentum was 0"):
        opt.update(1, weight, ng.ones(2), None)


def test_multipliers_come_from_parameters_indices_and_names():
    opt = optimizer.SGD(1, wd=1, param_dict={0: Parameter(lr_mult=2, wd_mult=0)}, param_idx2name={2: "b"})
    opt.set_lr_mult({0: 9, 1: 3, "b": 4})
    opt.set_wd_mult({"b": 0.5})
    weights = [ng.ones(2) for _ in range(4)]
    opt.update([0, 1, 2, 3], weights, [ng.ones(2)] * 4, [None] * 4)
    assert [w[0].item() for w in weights] == [-1, -5, -5, -1]
    assert opt.num_update == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_master_weights_keep_steps_that_half_precision_loses(dtype):
    exact, lossy = ng.ones(2, dtype), ng.ones(2, dtype)
    master, _ = trained(optimizer.SGD(2**-13, multi_precision=True), exact, [[1, 2]] * 64)
    trained(optimizer.SGD(2**-13), lossy, [[1, 1]] * 64)
    assert master.dtype == "float32"
    assert exact.tolist() == master.tolist() == [1 - 2**-7, 1 - 2**-6]
    assert lossy.tolist() == [1, 1]


def test_adam_survives_small_gradients_in_float16():
    weight = ng.ones(2, "float16")
    trained(optimizer.Adam(0.125), weight, [[1e-3, 0]] * 2)
    assert weight.tolist() == [0.75, 1]


def test_update_while_recording_or_tracing():
    opt, weight = optimizer.SGD(0.25), ng.ones(2)
    weight.attach_grad()
    with ng.autograd.record():
        (weight * weight).sum().backward()
        opt.update(0, weight, weight.grad, None)
        assert ng.autograd.is_recording()
    assert (weight.tolist(), weight.grad.tolist()) == ([0.5, 0.5], [2, 2])
    step = ng.jit(lambda: opt.update(0, weight, weight.grad, None), strict=True)
    step()
    step()
    assert (weight.tolist(), opt.num_update) == ([-0.5, -0.5], 3)


@pytest.mark.parametrize("name", OPTIONS)
def test_resumed_pickled_and_copied_runs_are_identical(name):
    def fresh():
        return make(name, lr_scheduler=lr_scheduler.FactorScheduler(1, 0.7))

    first, weight, resumed = fresh(), ng.array(WEIGHT), fresh()
    state = trained(first, weight, GRADS[:3])
    first.wd = 0.1
    resumed.resume(json.loads(json.dumps(first.progress())))
    results = []
    for opt in (resumed, pickle.loads(pickle.dumps(first)), copy.deepcopy(first), first):
        results.append(ng.array(weight))
        trained(opt, results[-1], GRADS, copy.deepcopy(state))
    assert all(result.tolist() == results[-1].tolist() != weight.tolist() for result in results)


def test_a_rule_of_the_user_is_fused_too(traces):
    class Cubic(optimizer.Optimizer):
        def rule(self, weight, grad, state, step):
            return weight - step.lr * self.gain * grad**3, None

    opt, weight = Cubic(learning_rate=1), ng.zeros(2)
    for opt.gain in (1, 0.5):
        trained(opt, weight, [[1, 2]])
    assert (weight.tolist(), len(traces)) == ([-1.5, -12], 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: optimizer.create("sdg"), ValueError, "no optimizer called 'sdg'.*sgd"),
        (lambda: optimizer.create("adam", momentum=0.9), TypeError, "momentum"),
        (lambda: optimizer.Adam(beta1=1), ValueError, "below 1"),
        (lambda: optimizer.SGD().update(0, ng.ones(2), ng.ones(1), None), ValueError, "gradient of shape"),
        (lambda: optimizer.SGD().update(0, ng.arange(2), ng.ones(2), None), TypeError, "only real floats"),
        (lambda: optimizer.SGD().update([0, 1], [ng.ones(2)], [ng.ones(2)], [None]), ValueError, "lists of 2"),
        (lambda: optimizer.SGD(lr_scheduler=float).set_learning_rate(1), UserWarning, "lr_scheduler"),
        (lambda: optimizer.SGD().resume(optimizer.Adam().progress()), ValueError, "a run of Adam"),
        (lambda: optimizer.SGD().resume(optimizer.SGD(lr_scheduler=float).progress()), ValueError, "no scheduler"),
        (lambda: optimizer.GroupAdaGrad().create_state(0, ng.ones(2)), ValueError, "only matrices"),
        (lambda: lr_scheduler.FactorScheduler(0), ValueError, "at least 1"),
        (lambda: lr_scheduler.FactorScheduler(1, 2), ValueError, "at most 1"),
        (lambda: lr_scheduler.MultiFactorScheduler([3, 2]), ValueError, "increasing"),
        (lambda: lr_scheduler.CosineScheduler(5, warmup_mode="cubic"), ValueError, "warmup_mode"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("scheduler", "rates"),
    [
        (lr_scheduler.FactorScheduler(2, 0.5, stop_factor_lr=3, base_lr=8), [8, 8, 8, 4, 4, 3, 3]),
        (lr_scheduler.MultiFactorScheduler([2, 4], 0.5, 8, 2, 1, "constant"), [1, 1, 8, 4, 4, 2, 2]),
        (lr_scheduler.PolyScheduler(4, 17, pwr=2, final_lr=1), [17, 10, 5, 2, 1, 1, 1]),
        (lr_scheduler.CosineScheduler(5, 5, final_lr=1, warmup_steps=2, warmup_begin_lr=1), [1, 3, 5, 4, 2, 1, 1]),
    ],
)
def test_schedules(scheduler, rates):
    assert [scheduler(t) for t in range(7)] == pytest.approx(rates)


def test_annealing_is_over_for_a_run_that_begins_late():
    assert lr_scheduler.CosineScheduler(5, 1, final_lr=0.25)(50) == 0.25


def test_only_an_explicit_rate_replaces_the_schedulers():
    assert optimizer.Adam(lr_scheduler=lr_scheduler.FactorScheduler(1, base_lr=3)).learning_rate == 3
    assert optimizer.Adam(2, lr_scheduler=lr_scheduler.FactorScheduler(1, base_lr=3)).learning_rate == 2
