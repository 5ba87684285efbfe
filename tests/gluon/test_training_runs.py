"""Seeded runs of all that people do between steps, in any order, beside a model of a Trainer in NumPy."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import numbagrad as ng
from numbagrad.gluon import Block, Parameter, Trainer, optimizer
from numbagrad.gluon.utils import clip_global_norm

NAMES, SIZE = ("a", "b"), 3
RATE, MOMENTUM, DECAY, RESCALE = 0.02, 0.75, 0.125, 0.5
names, flags = st.sampled_from(NAMES), st.booleans()
vectors = st.lists(st.integers(-32, 32).map(lambda n: n / 8), min_size=SIZE, max_size=SIZE).map(np.array)
used = st.lists(names, min_size=1, unique=True).map(sorted).map(tuple)


@dataclass
class Modelled:
    """One parameter, with all that its Trainer and optimizer know of it."""

    weight: np.ndarray
    request: str = "write"
    gradient: np.ndarray = None
    is_fresh: bool = False
    count: int = 0
    moments: list = field(default_factory=list)
    master: np.ndarray = None

    def start_gradient_anew(self):
        self.gradient, self.is_fresh = np.zeros_like(self.weight), False

    def update(self, kind, has_masters, batch_size):
        dtype, weight = self.weight.dtype, self.weight.astype(float)
        has_master = has_masters and dtype == "float16"
        if has_master and self.master is not None:
            weight = np.where(self.master.astype(dtype) == self.weight, self.master, weight)
        gradient = self.gradient.astype(float) * RESCALE / batch_size + DECAY * weight
        self.count += 1
        if kind == "sgd":
            (velocity,) = self.moments or [0]
            self.moments = [MOMENTUM * velocity - RATE * gradient]
            weight = weight + self.moments[0]
        else:
            mean, square = self.moments or [0, 0]
            mean, square = self.moments = [0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2]
            weight = weight - RATE * (1 - 0.999**self.count) ** 0.5 / (1 - 0.9**self.count) * mean / (
                square**0.5 + 0.01
            )
        self.weight, self.master = weight.astype(dtype), weight if has_master else None


class Net(Block):
    def __init__(self, dtypes):
        for name, dtype in zip(NAMES, dtypes, strict=True):
            setattr(self, name, Parameter(name, shape=SIZE, dtype=dtype, init="ones"))


def backward(net, which, x):
    with ng.autograd.record():
        loss = sum((getattr(net, name).data() * x).sum() for name in which)
    loss.backward()


def clip(net, limit):
    gradients = [each.grad() for each in net.collect_params().values() if each.grad_req != "null"]
    clip_global_norm(gradients, limit)


def step(net, trainer, batch_size, ignores_stale):
    trainer.step(batch_size, ignores_stale)


def whole_step(net, trainer, which, x, limit):
    backward(net, which, x)
    clip(net, limit)
    trainer.step(2, ignore_stale_grad=True)


COMPILED = {function: ng.jit(function, strict=True) for function in (backward, clip, step, whole_step)}


class TrainingRun(RuleBasedStateMachine):
    DTYPES = ("float32", "float16")

    @initialize(kind=st.sampled_from(["sgd", "adam"]), has_masters=flags, data=st.data())
    def start(self, kind, has_masters, data):
        self.kind, self.has_masters = kind, has_masters
        self.models = {name: Modelled(np.ones(SIZE, data.draw(st.sampled_from(self.DTYPES)))) for name in NAMES}
        self.make_all_anew()
        self.net.initialize()

    def make_all_anew(self):
        self.net = Net([each.weight.dtype for each in self.models.values()])
        for name, each in self.models.items():
            getattr(self.net, name).grad_req = each.request
            each.start_gradient_anew()
        self.trainer = Trainer(self.net.collect_params(), self.new_optimizer())

    def new_optimizer(self):
        own = {"momentum": MOMENTUM} if self.kind == "sgd" else {"epsilon": 0.01}
        common = {"learning_rate": RATE, "wd": DECAY, "rescale_grad": RESCALE, "multi_precision": self.has_masters}
        return optimizer.create(self.kind, **common, **own)

    def learned(self):
        return {name: each for name, each in self.models.items() if each.request != "null"}

    def call(self, function, is_compiled, *arguments):
        (COMPILED[function] if is_compiled else function)(self.net, *arguments)

    def model_backward(self, which, x):
        for name in which:
            each = self.models[name]
            earlier = each.gradient if each.request == "add" else 0
            each.gradient, each.is_fresh = (earlier + x).astype(each.weight.dtype), True

    def model_clip(self, limit):
        norm = sum((each.gradient.astype(float) ** 2).sum() for each in self.learned().values()) ** 0.5
        for each in self.learned().values():
            each.gradient = (each.gradient.astype(float) * min(1, limit / (norm + 1e-8))).astype(each.weight.dtype)

    def model_step(self, batch_size):
        for each in self.learned().values():
            if each.is_fresh:
                each.update(self.kind, self.has_masters, batch_size)
            each.is_fresh = False

    def among_learned(self, which):
        return tuple(name for name in which if name in self.learned()) or tuple(self.learned())

    @precondition(learned)
    @rule(which=used, x=vectors, is_compiled=flags)
    def backward(self, which, x, is_compiled):
        which = self.among_learned(which)
        self.call(backward, is_compiled, which, ng.array(x, "float32"))
        self.model_backward(which, x)

    @precondition(learned)
    @rule(limit=st.sampled_from([0.5, 100.0]), is_compiled=flags)
    def clip(self, limit, is_compiled):
        self.call(clip, is_compiled, limit)
        self.model_clip(limit)

    @rule(batch_size=st.sampled_from([1, 4]), ignores_stale=flags, is_compiled=flags)
    def step(self, batch_size, ignores_stale, is_compiled):
        if ignores_stale or all(each.is_fresh for each in self.learned().values()):
            self.call(step, is_compiled, self.trainer, batch_size, ignores_stale)
            self.model_step(batch_size)
        else:
            with pytest.raises(UserWarning, match="stale"):
                self.call(step, is_compiled, self.trainer, batch_size, ignores_stale)

    @precondition(learned)
    @rule(which=used, x=vectors, is_compiled=flags, repeats=st.integers(1, 3))
    def train(self, which, x, is_compiled, repeats):
        which = self.among_learned(which)
        for _ in range(repeats):
            self.call(whole_step, is_compiled, self.trainer, which, ng.array(x, "float32"), 2.0)
            self.model_backward(which, x), self.model_clip(2.0), self.model_step(2)

    @precondition(learned)
    @rule(which=used, x=vectors)
    def train_with_clipping_by_hand(self, which, x):
        self.backward(which, x, False)
        for name, each in self.learned().items():
            gradient = getattr(self.net, name).grad()
            gradient[...], each.gradient = ng.clip(gradient, -1, 1), each.gradient.clip(-1, 1)
        self.step(1, True, False)

    @rule()
    def zero_grad(self):
        self.net.zero_grad()
        for each in self.models.values():
            each.gradient = np.zeros_like(each.gradient)

    @rule(name=names, values=vectors, way=st.sampled_from(["load_dict", "set_data", "element", "numpy"]))
    def load(self, name, values, way):
        each, parameter = self.models[name], getattr(self.net, name)
        values = values.astype(each.weight.dtype)
        if way == "load_dict":
            self.net.load_dict({name: ng.array(values)}, allow_missing=True)
        elif way == "set_data":
            parameter.set_data(values)
        elif way == "element":
            parameter.data()[0], values[1:] = values[0], each.weight[1:]
        else:
            np.asarray(parameter.data())[...] = values
        each.weight = values

    @rule(name=names, data=st.data())
    def cast(self, name, data):
        each, dtype = self.models[name], data.draw(st.sampled_from(self.DTYPES))
        getattr(self.net, name).cast(dtype)
        if dtype != each.weight.dtype:
            each.weight = each.weight.astype(dtype)
            each.start_gradient_anew()

    @rule(name=names, request=st.sampled_from(["write", "add", "null"]))
    def freeze_or_accumulate(self, name, request):
        getattr(self.net, name).grad_req = request
        if request != (each := self.models[name]).request:
            each.request = request
            each.start_gradient_anew()

    @rule(keeps_optimizer=flags)
    def new_trainer(self, keeps_optimizer):
        self.trainer = Trainer(
            self.net.collect_params(), self.trainer.optimizer if keeps_optimizer else self.new_optimizer()
        )
        for each in self.models.values():
            each.moments, each.master, each.count = [], None, each.count if keeps_optimizer else 0

    @rule(states_first=flags)
    def stop_and_resume(self, states_first):
        with tempfile.TemporaryDirectory() as folder:
            weights, states = Path(folder, "weights"), Path(folder, "states")
            self.net.save_parameters(weights), self.trainer.save_states(states)
            self.check_states(ng.load(states))
            self.make_all_anew()
            loads = [(self.net.load_parameters, weights), (self.trainer.load_states, states)]
            for load, path in loads[:: -1 if states_first else 1]:
                load(path)

    def check_states(self, stored):
        for index, each in enumerate(self.models.values()):
            wanted = [] if each.master is None else [each.master]
            for k, values in enumerate(wanted + each.moments):
                np.testing.assert_allclose(stored.pop(f"{index}.{k}").asnumpy(), values, 1e-4, 1e-5)
        assert list(stored) == ["numbagrad.trainer"]

    @invariant()
    def agrees_with_the_model(self):
        for name, each in self.models.items():
            parameter = getattr(self.net, name)
            each.weight = agreed(parameter.data().asnumpy(), each.weight)
            if each.request != "null":
                each.gradient = agreed(parameter.grad().asnumpy(), each.gradient)


def agreed(got, want):
    """The model goes on from what we got, or a last bit of float16 would grow into a difference."""
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, 1e-3 if got.dtype == "float16" else 1e-5, 1e-5)
    return got


class LongTrainingRun(TrainingRun):
    DTYPES = ("float32", "float16", "float64")


pytestmark = pytest.mark.filterwarnings("ignore:.*traced")
TestTrainingRuns = TrainingRun.TestCase
TestTrainingRuns.settings = settings(max_examples=30, stateful_step_count=30)
TestLongTrainingRuns = pytest.mark.nightly(LongTrainingRun.TestCase)
TestLongTrainingRuns.settings = settings(max_examples=400, stateful_step_count=60)
