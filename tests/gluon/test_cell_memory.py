"""What cells keep between steps, within traces."""

import pytest

import numbagrad as ng
from numbagrad.base.deferred import NeedsValue
from numbagrad.gluon import rnn
from numbagrad.graph.state import State
from numbagrad.graph.tracing import Tracer

CELLS = {
    "variational": lambda: rnn.VariationalDropoutCell(rnn.RNNCell(8, input_size=4), 0.3, 0.3, 0.3),
    "zoneout": lambda: rnn.ZoneoutCell(rnn.RNNCell(8, input_size=4), 0.5, 0.2),
}


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("how", ["jit", "hybridize", "checkpoint"])
def test_compiled_steps_are_the_eager_ones(kind, how):
    def run(compiles):
        ng.random.seed(0)
        cell, found = CELLS[kind](), []
        cell.initialize()

        def step(x, states, resets):
            if resets:
                cell.reset()
            return cell(x, states)

        if compiles:
            cell.hybridize(how == "hybridize")
        body = ng.checkpoint(step) if how == "checkpoint" and kind == "variational" else step
        compiled = ng.jit(body, strict=True) if compiles and how != "hybridize" else body
        for resets_inside in (False, True, False):
            states, total = cell.begin_state(2), 0
            if not resets_inside:
                cell.reset()
            with ng.autograd.record():
                for k in range(4):
                    out, states = (step if k == 2 else compiled)(ng.ones((2, 4)), states, resets_inside and not k)
                    total = total + out.sum()
                    found += out.reshape(-1).tolist()
            total.backward()
            found += cell.base_cell.i2h_weight.grad().reshape(-1).tolist()
        return found

    assert run(True) == pytest.approx(run(False), abs=1e-5)


def count(state):
    last = state.get("n")
    state.set("n", ng.ones(()) if last is None else last + 1)
    return state.get("n")


def test_each_instance_has_its_own_and_may_be_replaced():
    class Counter:
        @ng.jit(strict=True)
        def tick(self):
            return count(self.state) + 0 * count(State())

    a, b = Counter(), Counter()
    a.state, b.state = State(), State()
    assert [each.tick().item() for each in (a, a, b, a, b)] == [1, 2, 1, 3, 2]
    a.state = State()
    assert [a.tick().item() for _ in range(2)] == [1, 2]


def test_a_trace_that_fails_changes_nothing():
    state = State()
    compiled = ng.jit(lambda: count(state).item())
    with pytest.warns(RuntimeWarning, match="eagerly"):
        assert [compiled() for _ in range(3)] == [1, 2, 3]


def in_body(function):
    tracer = Tracer()
    tracer.is_body = True
    return tracer.trace(function)


@pytest.mark.parametrize("wrap", [lambda f: f, ng.jit(strict=True)], ids=["lone", "nested"])
def test_bodies_may_read_or_change_after_a_reset(wrap):
    state = State()

    def reads():
        seen = in_body(lambda: in_body(lambda: state.get("n")))
        return seen + 0

    def resets():
        in_body(lambda: (state.reset(), count(state), count(state), state.reset(), count(state)))

    reads, resets = wrap(reads), wrap(resets)
    for _ in range(2):
        assert [(count(state), reads().item())[1] for _ in range(3)] == [1, 2, 3]
        resets()
        assert state.get("n") is None


def test_other_changes_in_a_body_need_values():
    state = State()
    count(state)
    for body in (lambda: count(state), lambda: (in_body(lambda: state.get("n")), state.reset())):
        with pytest.raises(NeedsValue):
            in_body(body)
        assert state.get("n").item() == 1


def test_masks_outlast_a_backward_pass():
    cell, masks = CELLS["variational"](), set()
    cell.initialize()
    cell.hybridize()
    for _ in range(3):
        with ng.autograd.record():
            out, _ = cell(ng.ones((2, 4)), cell.begin_state(2))
        out.backward()
        masks.add(str((out != 0).tolist()))
    assert len(masks) == 1
