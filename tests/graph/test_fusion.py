"""How many kernels a graph becomes, read from `explain`."""

import contextlib
import io
import re

import numpy as np
import pytest

import numbagrad as ng


def explained(function, *shapes):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        ng.jit(function, strict=True).explain(
            *(ng.ones(shape) if isinstance(shape, tuple) else shape for shape in shapes)
        )
    return text.getvalue()


def counts(text):
    """Kernels, native calls, host steps and bytes of workspace."""
    *first_line, workspace = re.search(
        r"(\d+) kernels, (\d+) native calls, (\d+) host steps.*?native call: (\d+)", text, re.S
    ).groups()
    return (*map(int, first_line), int(workspace))


def layer_norm(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    return centred / ng.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain


def gates(x, h):
    reset, update, new = ng.split(x, 3, axis=1)
    return ng.nn.sigmoid(update) * h + ng.tanh(new + ng.nn.sigmoid(reset) * h)


ONE_KERNEL = {
    "a chain and its sum": (lambda x, y: (ng.exp(x * 2 + y) - ng.tanh(y)).sum(), (50, 60), (50, 60)),
    "a mean and what follows": (lambda x: ng.sqrt((x * x).mean(0) + 1), (50, 60)),
    "two sums of one input": (lambda x: (x.sum(1), (x * x).sum(1)), (50, 60)),
    "two results": (lambda x: (y := ng.exp(x), y * x), (50, 60)),
    "views and casts": (lambda x: (x * 2).astype("float16").T[::2] + 1, (50, 60)),
    "around softmax": (lambda x, bias: ng.nn.softmax(x / 8 + bias) * x, (4, 50, 60), (60,)),
    "a layer norm of the user's": (layer_norm, (4, 50, 60), (60,)),
    "bias and activation": (lambda x, w, b: ng.nn.relu(x @ w + b), (4, 50, 60), (60, 70), (70,)),
    "a gradient": (ng.grad(lambda x: (ng.tanh(x) * ng.exp(x)).mean()), (50, 60)),
    "gates": (gates, (50, 60), (50, 20)),
    "the gradient of gates": (ng.grad(lambda x, h: gates(x, h).sum()), (50, 60), (50, 20)),
    "an update in place": (lambda w, v, g: (v.__imul__(0.9).__iadd__(g), w.__isub__(0.1 * v)), (50,), (50,), (50,)),
}


@pytest.mark.parametrize("case", ONE_KERNEL.values(), ids=ONE_KERNEL)
def test_one_kernel_and_no_temporaries(case):
    assert counts(explained(*case)) == (1, 1, 0, 0)


def test_a_chain_with_its_reduction_reads_its_input_once():
    text = explained(lambda x: ((x - 1) * ng.exp(x)).sum(), (1000,))
    assert len(re.findall(r"= load\d+_float32", text)) == 1
    assert "fold along axes (0,) of (1000,), float32 -> float32" in text
    assert "def kernel(" in text


def test_dead_code_and_common_subexpressions():
    assert counts(explained(lambda x: (x @ x.T, ng.exp(x))[1], (5, 6)))[0] == 1
    assert counts(explained(lambda x: (x @ x.T) * (x @ x.T), (5, 6)))[0] == 1


def test_constants_are_folded():
    def function(x):
        table = ng.exp(ng.arange(36.0).reshape(6, 6) / 36)
        return x + (table @ table).sum(0) * ng.array([1.0, 2, 3, 4, 5, 6])

    text = explained(function, (5, 6))
    assert counts(text)[0] == 1
    assert "once, on constants" in text
    np.testing.assert_allclose(ng.jit(function)(ng.ones((5, 6))), function(ng.ones((5, 6))), rtol=1e-6)


def test_temporaries_share_memory():
    def deep(x, w):
        for _ in range(20):
            x = ng.tanh(x @ w)
        return x

    assert counts(explained(deep, (64, 64), (64, 64))) == (20, 1, 0, 2 * 64 * 64 * 4)


def test_host_steps_stand_between_native_calls():
    assert counts(explained(lambda x: ng.exp(x[x * x > 1].sum()) + x, (9,)))[:3] == (2, 2, 3)


def test_new_sizes_and_scalars_compile_nothing():
    def loss(parameters, x, labels, decay):
        w1, b1, w2 = parameters
        q = ng.nn.relu(x @ w1 + b1)
        mixed = ng.nn.softmax(q @ q.mT / x.shape[1] ** 0.5) @ q
        return -ng.nn.log_softmax(mixed.mean(1) @ w2)[ng.arange(len(labels)), labels].mean() + decay * (w1 * w1).sum()

    step = ng.jit(ng.value_and_grad(loss), strict=True)
    parameters = [ng.ones((8, 16)), ng.ones(16), ng.ones((16, 3))]

    def kernels_after(batch, length):
        step(parameters, ng.asarray(np.ones((batch, length, 8), "float32")), np.zeros(batch, "int64"), 1 / batch)
        return len(ng.specializations())

    small = [kernels_after(*sizes) for sizes in ((4, 5), (2, 16), (3, 3), (16, 8))]
    assert len(set(small)) == 1
    # Large arrays are taken in pieces, and their short axes unrolled. That takes a few more kernels, once.
    large = [kernels_after(*sizes) for sizes in ((37, 129), (1500, 40), (41, 100), (1700, 33), (1100, 47))]
    assert large[1] - small[0] <= 3
    assert len(set(large[1:])) == 1


def test_a_costly_map_is_not_computed_again_for_each_reader(capsys):
    def smoothed(x):
        y = ng.exp(x)
        return y[2:] + y[1:-1] + y[:-2]

    x = np.linspace(0, 1, 100_000)
    np.testing.assert_allclose(ng.jit(smoothed)(x), np.convolve(np.exp(x), [1, 1, 1], "valid"), rtol=1e-14)
    ng.jit(smoothed).explain(x)
    assert capsys.readouterr().out.count("= exp(") == 1


def test_a_cheap_map_of_small_operands_is_not_stored(capsys):
    def spread(x):
        offsets = x[:, None] - x
        return abs(offsets).sum(0), (offsets * offsets).max(1)

    x = np.arange(700.0)
    assert np.array_equal(ng.jit(spread)(x), spread(x))
    ng.jit(spread).explain(x)
    assert int(capsys.readouterr().out.partition("native call: ")[2].split()[0]) < x.size**2
