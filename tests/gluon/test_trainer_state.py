"""What a Trainer and its parameters keep between steps, and the messages for common slips."""

import operator
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import each_way

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import Parameter, Trainer, init, nn, optimizer, rnn
from numbagrad.gluon.utils import clip_global_norm


def ones(count, dtype=None, **options):
    parameters = [Parameter(shape=1, dtype=dtype, init="ones") for _ in range(count)]
    for each in parameters:
        each.initialize(**options)
    return parameters


def backward(*parameters, slope=1.0):
    with ng.autograd.record():
        losses = [x * slope for each in parameters for x in each.list_data()]
    ng.autograd.backward(losses)


def values(*parameters):
    return [each.list_data()[0].item() for each in parameters]


# Master weights


def test_rewriting_the_same_weights_loses_no_small_updates():
    (weight,) = ones(1, "float16")
    trainer = Trainer([weight], "sgd", {"learning_rate": 2.0**-14, "multi_precision": True})
    for _ in range(16):
        backward(weight), trainer.step(1)
        weight.set_data(ng.clip(weight.data(), -2, 2))
    assert values(weight) == [1 - 2**-10]


class Plain(mx.optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        weight -= self.lr * grad


@pytest.mark.parametrize("kind", [mx.optimizer.SGD, Plain])
def test_an_updaters_master_copy_follows_the_weight(kind):
    update = mx.optimizer.get_updater(kind(learning_rate=0.5, multi_precision=True))
    weight, gradient = mx.nd.ones(2, dtype="float16"), mx.nd.ones(2, dtype="float16")
    update(0, gradient, weight)
    weight[1] = 50
    update(0, gradient, weight)
    assert weight.asnumpy().tolist() == [0, 49.5]


def test_for_mxnets_operators_the_master_copy_is_the_weight():
    weight, master = mx.nd.zeros(1, dtype="float16"), mx.nd.full(1, 3)
    mx.nd.mp_sgd_update(weight, mx.nd.ones(1, dtype="float16"), master, lr=1, out=weight)
    assert weight.asscalar() == 2


def test_a_master_copy_is_never_taken_for_a_velocity(tmp_path):
    (weight,) = ones(1, "float16")
    trainer = Trainer([weight], "sgd", {"multi_precision": True})
    backward(weight), trainer.step(1)
    trainer.save_states(tmp_path / "states"), trainer.load_states(tmp_path / "states")
    trainer.optimizer.momentum = 0.9
    backward(weight)
    with pytest.raises(ValueError, match="needs a state of the shapes"):
        trainer.step(1)


# Stale gradients


def halve(gradients):
    for each in gradients:
        each *= 0.5


def assign_halves(gradients):
    for each in gradients:
        each[...] = each / 2


EDITS = {
    "clip_global_norm": lambda gradients: clip_global_norm(gradients, 100.0),
    "MXNet's": lambda gradients: mx.gluon.utils.clip_global_norm(gradients, 100.0, False),
    "by hand": halve,
    "by hand, assigned": assign_halves,
}


@each_way
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_makes_no_stale_gradient_fresh(edit, prepare):
    used, seldom, never = parameters = ones(3)
    trainer = Trainer(parameters, "sgd", {"learning_rate": 0.125, "wd": 1})

    @prepare
    def step(*reached, ignores_stale=True):
        backward(*reached)
        EDITS[edit]([each.grad() for each in parameters])
        trainer.step(1, ignores_stale)

    step(used, seldom)
    before = values(seldom, never)
    step(used), step(used)
    assert values(seldom, never) == before == [0.8125 if "by hand" in edit else 0.75, 1]
    with pytest.raises(UserWarning, match="stale"):
        step(used, ignores_stale=False)


@each_way
def test_gradients_that_the_user_supplies_count(prepare):
    both = ones(2)
    trainer = Trainer(both, "sgd", {"learning_rate": 1})

    @prepare
    def supply(reached, supplied, value):
        if reached:
            backward(*reached)
        for each in supplied:
            each.grad()[...] = value
        clip_global_norm([each.grad() for each in both], 100.0)
        trainer.step(1)

    supply(both[:1], both[1:], 2.0), supply(both[:1], both[1:], 2.0)
    assert values(*both) == [-1, -3]
    supply([], both, 3.0)
    assert values(*both) == [-4, -6]
    supply(both[1:], both[:1], 0.0)
    assert values(*both) == [-4, -7]


@each_way
@pytest.mark.parametrize("edit", ["clip_global_norm", "by hand"])
@pytest.mark.parametrize("clears", [False, True])
def test_an_edit_alone_is_no_reason_to_step(edit, clears, prepare):
    (weight,) = ones(1)
    trainer = Trainer([weight], "sgd")
    weight.grad()[...] = 1
    trainer.step(1)

    @prepare
    def step():
        if clears:
            weight.zero_grad()
        EDITS[edit]([weight.grad()])
        trainer.step(1)

    with pytest.raises(UserWarning, match="stale"):
        step()


def test_a_trained_model_can_go_on_with_gradients_from_another():
    master, worker = ones(2)
    trainer = Trainer([master], "sgd", {"learning_rate": 1})
    backward(master), trainer.step(1)
    for _ in range(2):
        backward(worker, slope=2.0)
        master.grad()[...] = worker.grad()
        trainer.step(1)
    assert values(master) == [-4]


@each_way
@pytest.mark.parametrize("has_trunk", [False, True])
def test_a_backward_pass_in_a_branch_that_is_not_taken_reaches_nothing(has_trunk, prepare):
    trunk, head = both = ones(2)
    trainer = Trainer(both, "sgd", {"learning_rate": 1})
    backward(*both), trainer.step(1)

    @prepare
    def step(uses_head):
        if has_trunk:
            backward(trunk)
        ng.cond(uses_head, lambda: backward(head), lambda: None)
        trainer.step(1, ignore_stale_grad=True)

    for uses_head in (True, False, False, True):
        step(ng.array(uses_head))
    assert values(*both) == [-4 * has_trunk, -2]


def test_a_compiled_function_that_picks_gradients_sees_a_parameter_unfrozen():
    both = ones(2)
    norm = ng.jit(lambda: clip_global_norm([each.grad() for each in both if each.grad_req != "null"], 100.0))
    both[0].grad_req = "null"
    assert norm() == 0
    both[0].grad_req = "write"
    backward(both[0], slope=3.0)
    assert norm() == 3


def test_a_compiled_backward_pass_reaches_a_weight_that_is_its_argument():
    first, second = both = ones(2)
    trainer = Trainer(both, "sgd", {"learning_rate": 1})

    @ng.jit(strict=True)
    def by_argument(x):
        with ng.autograd.record():
            loss = x * 2
        loss.backward()

    backward(first, second), trainer.step(1)
    backward(first), by_argument(second.data()), trainer.step(1)
    assert values(*both) == [-1, -2]


@pytest.mark.parametrize("request_", ["write", "add"])
def test_a_step_that_is_skipped_after_allreduce_leaves_nothing_behind(request_):
    (weight,) = ones(1, device=["cpu", "cpu:1"])
    weight.grad_req = request_
    trainer = Trainer([weight], "sgd", {"learning_rate": 1})
    backward(weight, slope=np.inf), trainer.allreduce_grads()
    if request_ == "add":
        weight.zero_grad()
    backward(weight, slope=3.0), trainer.allreduce_grads(), trainer.allreduce_grads(), trainer.step(1)
    assert values(weight) == [-5]


def test_after_a_skipped_step_the_old_sums_are_stale_and_can_be_replaced():
    first, second, third = parameters = ones(3, device=["cpu", "cpu:1"])
    third.grad_req = "add"
    trainer = Trainer(parameters, "sgd", {"learning_rate": 1})
    backward(*parameters, slope=np.inf), trainer.allreduce_grads()
    second.zero_grad()
    for gradient, value in zip(second.list_grad() + third.list_grad(), (1, 10, 0, 0), strict=True):
        gradient[...] = value
    backward(third), trainer.allreduce_grads(), trainer.step(1, ignore_stale_grad=True)
    assert values(first, second, third) == [1, -10, -1]


def test_a_sum_over_devices_is_not_summed_again():
    (weight,) = ones(1, device=["cpu", "cpu:1"])
    weight.grad_req = "add"
    trainer = Trainer([weight], "sgd")
    backward(weight), trainer.allreduce_grads(), backward(weight)
    with pytest.raises(RuntimeError, match="would count again"):
        trainer.step(1)


def test_freezing_after_allreduce():
    both = ones(2, device=["cpu", "cpu:1"])
    trainer = Trainer(both, "sgd", {"learning_rate": 1})
    backward(*both), trainer.allreduce_grads()
    both[0].grad_req = "null"
    trainer.step(1)
    assert values(*both) == [1, -1]


# One optimizer, several Trainers


@pytest.mark.parametrize(("trainer", "sgd"), [(Trainer, optimizer.SGD), (mx.gluon.Trainer, mx.optimizer.SGD)])
def test_trainers_that_share_an_optimizer(trainer, sgd):
    (first, second), shared = ones(2), sgd(learning_rate=1, rescale_grad=2)
    second.lr_mult = 0.5
    for _ in range(3):
        for each, own in [(each, trainer([each], shared, loss_scale=2)) for each in (first, second)]:
            backward(each, slope=2.0), own.step(4)
    assert (*values(first, second), shared.rescale_grad) == (-0.5, 0.25, 2)


def test_a_change_of_rescale_grad_holds_and_is_resumed(tmp_path):
    (weight,) = ones(1)
    trainer, resumed = (Trainer([weight], "sgd", {"learning_rate": 1}) for _ in range(2))
    trainer.optimizer.rescale_grad = 8
    backward(weight), trainer.step(4), trainer.save_states(tmp_path / "states")
    resumed.load_states(tmp_path / "states"), backward(weight), resumed.step(4)
    assert values(weight) == [-3]


# Deferred initialization


class Slow(init.Initializer):
    """Gives each call its number, and other threads time to come in."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def _init_weight(self, name, arr):
        self.calls.append(name)
        number = len(self.calls)
        time.sleep(0.02)
        arr[...] = number


class OldStyle(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = self.params.get("weight", shape=(1, 0), allow_deferred_init=True)

    def hybrid_forward(self, F, x, weight):
        return F.FullyConnected(x, weight, num_hidden=1, no_bias=True)


@pytest.mark.parametrize("is_hybridized", [False, True])
@pytest.mark.parametrize(
    ("make", "xp"), [(lambda: nn.Dense(1), ng), (lambda: mx.gluon.nn.Dense(1), mx.nd), (OldStyle, mx.nd)]
)
def test_threads_that_make_the_first_call_initialize_once(make, xp, is_hybridized):
    layer, initializer, barrier = make(), Slow(), threading.Barrier(4)
    layer.initialize(initializer), layer.hybridize(is_hybridized)
    layer.weight.grad_req = "add"

    def first_call(_):
        barrier.wait()
        with (ng if xp is ng else mx).autograd.record():
            return layer(xp.ones((1, 3)))

    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(first_call, range(4)))
    for each in outputs:
        each.backward()
    assert len(initializer.calls) == 1
    assert [each.asnumpy().item() for each in outputs] == [3] * 4
    assert layer.weight.grad().asnumpy().tolist() == [[4] * 3]


# Messages


@pytest.mark.parametrize("trainer", [Trainer, mx.gluon.Trainer])
@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("adam", "lr", "'learning_rate'"),
        ("sgd", "weight_decay", "'wd'"),
        ("adam", "betas", "'beta1' and 'beta2'"),
        ("adam", "eps", "'epsilon'"),
        ("nag", "momentun", "'momentum'"),
    ],
)
def test_a_wrong_optimizer_key_names_the_right_one(trainer, name, wrong, right):
    with pytest.raises(TypeError, match=rf"no setting '{wrong}' \(use {right}\); it takes .*clip_gradient"):
        trainer(ones(1), name, {wrong: 0.1})


def test_a_key_of_another_optimizer_gets_no_advice():
    with pytest.raises(TypeError, match="SGD has no setting 'betas'; it takes learning_rate, momentum"):
        optimizer.SGD(betas=(0.9, 0.99))


@pytest.mark.parametrize("is_hybridized", [False, True])
@pytest.mark.parametrize(
    ("make", "shape", "shown"),
    [
        (lambda: nn.Dense(2, in_units=3), (2, 5), r"Dense\(3 -> 2"),
        (lambda: nn.Conv1D(2, 1, in_channels=3), (2, 5, 4), r"Conv1D\(3 -> 2"),
        (lambda: nn.LayerNorm(in_channels=3), (2, 5), "LayerNorm"),
        (lambda: nn.PReLU(in_channels=3), (2, 1), "PReLU"),
        (lambda: rnn.GRU(2, input_size=3), (1, 2, 5), r"GRU\(3 -> 2"),
    ],
)
def test_a_wrong_input_width_names_the_layer(make, shape, shown, is_hybridized):
    net = nn.HybridSequential(nn.Identity(), nn.HybridSequential(make()))
    net.initialize(), net.hybridize(is_hybridized)
    with pytest.raises(ValueError, match=rf"\nin {shown}.*, the layer '1\.0'$"):
        net(ng.ones(shape))


def test_in_mxnet_too():
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(2, in_units=3))
    net.initialize()
    with pytest.raises(mx.MXNetError, match=r"in Dense\(3 -> 2.*the layer '0'"):
        net(mx.nd.ones((2, 5)))


def test_the_users_own_error_is_left_alone():
    def refuse(x):
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$"):
        nn.Sequential(nn.Lambda(refuse))(ng.ones(1))


@pytest.mark.parametrize("other", [2, np.ones(1), ng.ones(1), mx.nd.ones(1)], ids=type)
@pytest.mark.parametrize("function", [operator.add, operator.imul, operator.truediv, operator.pow, operator.gt, ng.add])
def test_arithmetic_on_a_parameter_mentions_data(function, other):
    (weight,) = ones(1)
    for operands in ((weight, other), (other, weight)):
        with pytest.raises(TypeError, match=r"'weight' is no array.*\.data\(\)"):
            function(*operands)


@pytest.mark.parametrize("function", [operator.neg, abs, ng.sum, lambda x: ng.ones(1) @ x, lambda x: ng.array([x])])
def test_so_do_functions_of_one(function):
    assert ones(1)[0] not in [np.float32(1), np.ones(2)]
    with pytest.raises(TypeError, match=r"\.data\(\)"):
        function(*ones(1))
