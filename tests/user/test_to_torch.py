"""`to_torch`, against the same functions written in PyTorch."""

import dataclasses
import gc
import threading

import numpy as np
import pytest
from bridged import NOISY, WRITERS, address, neighbours, nested, smoothed_loss, smoothed_loss_in, values, with_our_noise

import numbagrad as ng
from numbagrad.user.bridges import tapes

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    yield torch
    torch.compiler.reset()


@pytest.fixture
def leaf(torch):
    return lambda *shape, seed=0: torch.tensor(values(*shape, seed=seed), requires_grad=True)


@pytest.fixture(params=["eager", "compiled"])
def prepare(request, torch):
    return lambda f: f if request.param == "eager" else torch.compile(f, fullgraph=True, backend="aot_eager")


def torch_neighbours(x):
    return x[:-1] * x[1:].sin()


def assert_agree(torch, ours, theirs, *inputs):
    got, want = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(got, want)
    g = torch.randn_like(want)
    torch.testing.assert_close(torch.autograd.grad(got, inputs, g), torch.autograd.grad(want, inputs, g))


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_a_network_trains_through_a_numba_loss(torch, backend):
    net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)).double()
    x, loss = torch.tensor(values(32, 3)), ng.to_torch(smoothed_loss)
    y, optimizer, losses = x[:, 0] * 2 - x[:, 1], torch.optim.Adam(net.parameters(), 0.05), []

    def objective():
        return loss(net(x)[:, 0], y, decay=0.5)

    objective = torch.compile(objective, fullgraph=True, backend=backend) if backend else objective
    of_other_tests = set(tapes.by_number)
    for _ in range(40):
        optimizer.zero_grad()
        losses.append(objective())
        losses[-1].backward()
        want = torch.autograd.grad(smoothed_loss_in(torch, net(x)[:, 0], y, 0.5), list(net.parameters()))
        torch.testing.assert_close(tuple(each.grad for each in net.parameters()), want, rtol=1e-9, atol=1e-12)
        optimizer.step()
    assert losses[-1] < losses[0] / 10
    assert set(tapes.by_number) <= of_other_tests  # although the losses are kept


def test_nested_arguments_and_results(torch, leaf, prepare):
    x, y, found = leaf(4), leaf(4, seed=1), []
    options = {"scale": 1.5, "index": torch.arange(3), "name": "plain"}
    for function in (prepare(ng.to_torch(nested(ng))), nested(torch)):
        result = function([x, y], options, power=2, mask=torch.tensor([True, False, True, True]))
        assert (result.pop("name"), result.pop("no")) == ("plain", None)
        found.append((result, torch.autograd.grad(result["sum"] + result["rest"][0][1], (x, y))))
    torch.testing.assert_close(*found)


def test_static_arguments(torch, leaf, prepare):
    apply = ng.to_torch(lambda x, function, bias, axes: function(x if bias is None else x + bias).sum(axes))
    assert_agree(torch, prepare(lambda x: apply(x, np.sin, None, (0,))), lambda x: x.sin().sum(0), leaf(2, 3))
    compiled = prepare(apply)
    for ours, theirs in ((lambda x: -x, torch.neg), (lambda x: x * x, torch.square)):
        torch.testing.assert_close(compiled(leaf(2, 3), ours, None, (1,)), theirs(leaf(2, 3)).sum(1))


@dataclasses.dataclass(frozen=True)
class Scaled:
    values: object
    name: str


def test_dataclasses_and_numpys_arrays(torch, leaf, prepare):
    scale, factors = ng.to_torch(lambda x, factors: Scaled(x.values * factors, x.name)), values(3, seed=1)
    function = prepare(lambda x: scale(Scaled(x, "first"), factors).values)
    for _ in range(2):
        assert_agree(torch, function, torch.tensor(factors).mul, leaf(3))
        factors += 1


def test_kinds_of_function(torch, leaf, prepare):
    bump = ng.elementwise(lambda x: x * x if x > 0 else -x)
    assert_agree(torch, prepare(ng.to_torch(bump)), lambda x: torch.where(x > 0, x * x, -x), leaf(5))
    composed = ng.jit(lambda x: ng.tanh(neighbours(x)))
    assert_agree(torch, prepare(ng.to_torch(composed)), lambda x: torch_neighbours(x).tanh(), leaf(5))
    block = ng.gluon.nn.Dense(2, dtype="float64")
    block.initialize()
    bridged = prepare(ng.to_torch(block))
    bridged(leaf(4, 3))
    weight, bias = (torch.tensor(each.data().asnumpy()) for each in (block.weight, block.bias))
    assert_agree(torch, bridged, lambda x: x @ weight.T + bias, leaf(4, 3))
    apply = ng.to_torch(block.apply_with)
    assert_agree(
        torch, prepare(lambda w, x: apply({"weight": w}, x)), lambda w, x: x @ w.T + bias, leaf(2, 3), leaf(4, 3)
    )


@pytest.mark.parametrize(
    "view",
    [lambda x: x[0, 0], lambda x: x[:0], lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[0].expand(2, 4)],
    ids=["0-d", "empty", "transposed", "strided", "expanded"],
)
def test_layouts(torch, leaf, view):
    function = ng.to_torch(lambda x: ng.sin(x) * x)
    assert_agree(torch, lambda x: function(view(x)), lambda x: view(x).sin() * view(x), leaf(3, 4))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "complex128"])
def test_dtypes(torch, prepare, name):
    x = torch.randn(5, dtype=getattr(torch, name), requires_grad=True)
    assert_agree(torch, prepare(ng.to_torch(ng.exp)), torch.exp, x)


def test_lazy_conjugates_negations_and_zeros(torch, leaf):
    z, exp = torch.randn(5, dtype=torch.complex128, requires_grad=True), ng.to_torch(ng.exp)
    assert_agree(torch, lambda z: exp(z.conj()).conj(), lambda z: z.conj().exp().conj(), z)
    assert_agree(torch, lambda z: exp(z.conj().imag), lambda z: z.conj().imag.exp(), z)
    assert_agree(torch, lambda x: exp(x).sgn(), lambda x: x.exp().sgn(), leaf(3))


def test_nothing_is_copied(torch, leaf):
    seen = []

    def double(x):
        out = 2 * x
        seen.extend([address(x), address(out)])
        return out

    out = ng.to_torch(double)(x := leaf(3, 4).T.contiguous())
    assert seen == [x.data_ptr(), out.data_ptr()]


@pytest.mark.parametrize("name", WRITERS)
def test_a_function_that_writes_gets_copies(torch, prepare, name):
    x = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64, requires_grad=True)
    assert_agree(torch, prepare(ng.to_torch(WRITERS[name])), torch.square, x)
    assert ng.to_torch(WRITERS[name])(x.detach()).tolist() == [1, 4, 9]
    assert x.tolist() == [1, 2, 3]


def test_an_argument_that_changes_before_backward_is_refused(torch, leaf):
    out = ng.to_torch(ng.sin)(x := leaf(3) * 1)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_results_may_be_changed_in_place(torch, leaf):
    kept, data, x = ng.ones(3), np.ones(3), leaf(3)
    results = ng.to_torch(lambda x: (ng.exp(x), x, x[1:], kept, data, (twice := 2 * x), twice, neighbours(x)))(x)
    before = [each.detach().clone() for each in results]
    for each in results:
        each += 1
    torch.testing.assert_close([each.detach() - 1 for each in results], before)
    torch.testing.assert_close(torch.autograd.grad(results[0].sum(), x)[0], leaf(3).exp())
    assert kept.tolist() == data.tolist() == [1, 1, 1]


def test_inductor_may_use_memory_again(torch, leaf):
    function = ng.to_torch(lambda x: ng.exp(x * x))

    def around(f):
        return lambda x: f(f(x * 0.5) * 0.1 + 1) * 2

    assert_agree(torch, torch.compile(around(function), fullgraph=True), around(lambda x: (x * x).exp()), leaf(8))


@pytest.mark.parametrize("function", NOISY)
def test_the_gradient_is_that_of_the_draw(torch, leaf, prepare, function):
    noisy, x = ng.to_torch(function), leaf(6)
    first, second = prepare(lambda x: (noisy(x), noisy(x)))(x)
    assert not torch.equal(first, second)
    for out in (first, second, first):
        torch.testing.assert_close(torch.autograd.grad(out.sum(), x, retain_graph=True)[0], out / x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints(torch, leaf, reentrant):
    from torch.utils.checkpoint import checkpoint

    checkpoint(ng.to_torch(neighbours), x := leaf(4), use_reentrant=reentrant).sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(torch_neighbours(x).sum(), x)[0])
    with pytest.raises(RuntimeError, match="cannot repeat it"):
        checkpoint(ng.to_torch(with_our_noise), x, use_reentrant=reentrant).sum().backward()


def test_what_it_closes_over_is_read_at_each_call(torch, prepare):
    count = ng.zeros(())

    def tick():
        count[...] += 1
        return count

    tick = ng.to_torch(tick)
    both = prepare(lambda: torch.stack([tick(), tick()]))
    assert [both().tolist(), both().tolist()] == [[1, 2], [3, 4]]


def test_higher_derivatives(torch, leaf):
    function = ng.to_torch(lambda x, y: (neighbours(x * y), ng.exp(x) * y, y))
    assert torch.autograd.gradcheck(function, (leaf(4), leaf(4, seed=1)))
    assert torch.autograd.gradgradcheck(function, (leaf(4), leaf(4, seed=1)))
    assert torch.autograd.gradgradcheck(ng.to_torch(ng.exp), torch.randn(2, dtype=torch.complex128, requires_grad=True))
    y = ng.to_torch(ng.sin)(x := leaf())
    for _ in range(3):
        (y,) = torch.autograd.grad(y, x, create_graph=True)
    torch.testing.assert_close(y, -x.cos())


def test_it_runs_once_for_all_backward_passes_on_any_thread(torch, leaf):
    calls, x = [], leaf(4)
    out = ng.to_torch(lambda x: calls.append(1) or neighbours(x))(x).sum()
    out.backward(retain_graph=True)
    (thread := threading.Thread(target=out.backward)).start()
    thread.join()
    torch.testing.assert_close(x.grad, 2 * torch.autograd.grad(torch_neighbours(x).sum(), x)[0])
    assert calls == [1]


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_without_gradients(torch, leaf, prepare, mode):
    with getattr(torch, mode)():
        out = prepare(ng.to_torch(lambda x: x * int(ng.autograd.is_recording())))(leaf(3) * 2)
    assert not out.requires_grad
    assert not out.any()


def test_torch_func(torch, leaf):
    from torch.func import grad, jacrev, vmap

    x, w = leaf(2, 3, 4), leaf(4, seed=1)
    for transformed in (
        lambda f: vmap(vmap(f, (0, None)), (1, None))(x, w),
        lambda f: vmap(vmap(grad(lambda x, w: f(x, w).sum(), 1), (0, None)), (1, None))(x, w),
        lambda f: grad(lambda w: vmap(f, (0, None))(x[0], w).sum())(w),
        lambda f: vmap(jacrev(f), (0, None))(x[0], w),
        lambda f: jacrev(grad(lambda x, w: f(x, w).sum()), 1)(x[0, 0], w),
        lambda f: torch.autograd.grad(vmap(f, (0, None))(x[0], w).sum(), (x, w)),
    ):
        ours, theirs = ng.to_torch(lambda x, w: neighbours(x * w)), lambda x, w: torch_neighbours(x * w)
        torch.testing.assert_close(transformed(ours), transformed(theirs))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x, s: neighbours(x) * s, lambda x, s: torch_neighbours(x) * s),
        (lambda x, s: ng.outer(x, x[::2]).ravel() * s, lambda x, s: x.outer(x[::2]).ravel() * s),
        (lambda x, s: x.sum() * s / len(x), lambda x, s: x.mean() * s),
    ],
    ids=["numba", "composed", "len"],
)
def test_sizes_and_numbers_change_without_compiling_each_time(torch, leaf, ours, theirs):
    compiled = torch.compile(ng.to_torch(ours), fullgraph=True, backend="aot_eager")
    for size in range(3, 15):
        with torch.compiler.set_stance("fail_on_recompile" if size > 4 else "default"):
            scale = size / 7
            assert_agree(torch, lambda x: compiled(x, scale), lambda x: theirs(x, scale), leaf(size))  # noqa: B023


def test_a_size_that_python_reads_is_compiled_for(torch, leaf):
    compiled = torch.compile(ng.to_torch(lambda x: x[: min(len(x), 4)]), fullgraph=True, backend="aot_eager")
    for size in (2, 3, 6):
        assert_agree(torch, compiled, lambda x: x[:4], leaf(size))


def test_shapes_that_depend_on_data(torch, leaf, prepare):
    x = torch.tensor([1.0, -2.0, 3.0], requires_grad=True)

    def positive(x):
        return x[x > 0]

    assert_agree(torch, ng.to_torch(positive), positive, x)
    with pytest.raises(Exception, match=r"depend on data.*`out`"):
        torch.compile(ng.to_torch(positive), fullgraph=True, backend="aot_eager")(x)
    assert_agree(torch, torch.compile(ng.to_torch(positive), backend="aot_eager"), positive, x)
    assert_agree(torch, prepare(ng.to_torch(positive, out=((2,), torch.float32))), positive, x)
    with pytest.raises(ValueError, match=r"are \[float32\[2\]\], but `out` says \[float32\[3\]\]"):
        prepare(ng.to_torch(positive, out=lambda x: x))(x)


def test_errors_reach_the_caller(torch, prepare):
    with pytest.raises(IndexError, match="out of bounds"):
        prepare(ng.to_torch(lambda x, index: x[index]))(torch.ones(3), torch.tensor([5]))
    with pytest.raises(TypeError, match="returns no array"):
        ng.to_torch(lambda x: None)(torch.ones(3))


def test_tapes_go_without_the_collector(torch, leaf, prepare):
    function = prepare(ng.to_torch(neighbours))
    function(leaf(4))
    gc.collect()
    before = len(tapes.by_number)
    gc.disable()
    try:
        for _ in range(20):
            function(leaf(4))
            function(leaf(4)).sum().backward()
        assert len(tapes.by_number) == before
    finally:
        gc.enable()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_a_call_in_its_own_mode_or_raises(torch, leaf, reentrant):
    from torch.utils.checkpoint import checkpoint

    def gradient(function):
        with ng.autograd.train_mode():
            y = checkpoint(function, x := leaf(6), use_reentrant=reentrant)
        y.sum().backward()
        return x.grad

    scaled = ng.to_torch(lambda x: x * (3 if ng.autograd.is_training() else 1))
    assert gradient(scaled).tolist() == [3] * 6
    assert gradient(lambda x: x * torch.no_grad()(scaled)(torch.ones(6))).tolist() == [3] * 6
    scaled(leaf(6))
    for function in (scaled, ng.to_torch(lambda x: ng.nn.dropout(ng.tile(x, 20), 0.5))):
        with pytest.raises(RuntimeError, match="cannot repeat it"):
            gradient(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: (x.sum(), f"n{len(x)}"),
        lambda x, k: (x.sum(), f"{x.shape}"),
        lambda x, k: (x[0] if k == 2 else x[:k], None),
        lambda x, k: (x[0] if len(x) == 3 else x[:k], None),
    ],
)
def test_results_whose_form_changes_are_compiled_for(torch, function):
    bridged = ng.to_torch(function)
    compiled = torch.compile(lambda x, k: bridged(x, k), backend="aot_eager")
    for k in (1, 2, 3, 4):
        (got, label), (want, name) = compiled(torch.ones(k + 1), k), function(np.ones(k + 1), k)
        assert (got.tolist(), label) == (want.tolist(), name)
