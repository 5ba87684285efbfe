"""No trace freezes the values of a NumPy array."""

import numpy as np
import pytest

import numbagrad as ng


def unaligned(values):
    data = np.zeros(8 * len(values) + 1, np.uint8)[1:].view("float64")
    data[:] = values
    return data


DATA = {
    "swapped": (lambda x, a: x * a, np.array([1.0], ">f8"), 5),
    "unaligned": (lambda x, a: x * a, unaligned([1.0]), 5),
    "swapped index": (lambda x, a: x[a], np.array([1], ">i4"), 0),
    "list": (lambda x, a: ng.array([a, a]), np.array([1.0, 2.0]), 5),
    "mixed list": (lambda x, a: ng.array([[a, 2.5], (1, a)]), np.array(1, "float32"), 5),
    "list operand": (lambda x, a: x[0] * [a, a], np.array([1.0]), 5),
    "quantile": (lambda x, a: ng.quantile(x, a, 1), np.array([0.5, 0.2]), 1),
    "repeat": (lambda x, a: ng.repeat(x, a, 0), np.array([1, 2]), 3),
}
SETTINGS = {
    "list cast": (lambda x, a: ng.array([a], "int32"), np.array([1.5]), 5),
    "list of q": (lambda x, a: ng.nanquantile(x, [a, 0.1]), np.array(0.5), 1),
    "split": (lambda x, a: ng.split(x, a, 1)[0], np.array([1]), 2),
    "sections": (lambda x, a: ng.split(x, a, 1)[0], np.array(1), 2),
    "pad": (lambda x, a: ng.pad(x, a), np.array([1, 2]), 3),
    "pad values": (lambda x, a: ng.pad(x, 1, constant_values=a), np.array([1, 2]), 3),
    "shape": (lambda x, a: x.reshape(a), np.array([2, 4]), [4, 2]),
    "axis": (lambda x, a: x.sum(a), np.array(0), 1),
    "axes": (lambda x, a: x.transpose(a), np.array([0, 1]), [1, 0]),
    "moveaxis": (lambda x, a: ng.moveaxis(x, a, [0]), np.array([0]), 1),
    "expand_dims": (lambda x, a: ng.expand_dims(x, a), np.array(0), 1),
    "slice": (lambda x, a: x[:, a:], np.array(1), 2),
    "roll": (lambda x, a: ng.roll(x, a), np.array([1]), 2),
    "tile": (lambda x, a: ng.tile(x, a), np.array([1, 2]), 3),
    "round": (lambda x, a: ng.round(x / 7, a), np.array(1), 2),
    "ddof": (lambda x, a: ng.var(x, ddof=a), np.array(0), 1),
    "nan ddof": (lambda x, a: ng.nanvar(x, ddof=a), np.array(0), 1),
    "diff": (lambda x, a: ng.diff(x, n=a), np.array(1), 2),
    "topk": (lambda x, a: ng.topk(x, a)[0], np.array(1), 2),
    "diagonal": (lambda x, a: ng.diagonal(x, a), np.array(0), 1),
    "bincount": (lambda x, a: ng.bincount(ng.arange(2), minlength=a), np.array(3), 4),
    "matrix_power": (lambda x, a: ng.linalg.matrix_power(x[:, :2], a), np.array(2), 3),
    "ord": (lambda x, a: ng.linalg.matrix_norm(x, ord=a), np.array(1), -1),
    "fft": (lambda x, a: ng.fft.fft(x, n=a), np.array(2), 3),
    "fftfreq": (lambda x, a: ng.fft.fftfreq(4, d=a), np.array(1.0), 2),
    "eps": (lambda x, a: ng.nn.layer_norm(x, eps=a), np.array(1.0), 2),
    "dropout": (lambda x, a: ng.nn.dropout(x, a, True), np.array(0.0), 1),
    "scale": (lambda x, a: ng.nn.scaled_dot_product_attention(x, x, x, scale=a), np.array(0.0), 1),
    "one_hot": (lambda x, a: ng.nn.one_hot(ng.arange(2), a), np.array(2), 3),
    "smoothing": (lambda x, a: ng.nn.cross_entropy(x, ng.arange(2), label_smoothing=a), np.array(0.0), 0.5),
    "ignore_index": (lambda x, a: ng.nn.cross_entropy(x, ng.arange(2), ignore_index=a), np.array(0), 1),
    "pool": (lambda x, a: ng.nn.max_pool(x[None], a), np.array([1]), 2),
    "resize": (lambda x, a: ng.nn.resize(x[None, None], a), np.array([3, 3]), 2),
    "momentum": (lambda x, a: running_mean(x, a), np.array(0.5), 0.25),
    "integers": (lambda x, a: ng.random.integers(a, 100, 8), np.array(0), 99),
    "uniform": (lambda x, a: ng.random.uniform(a, a), np.array([0.0]), 9),
    "normal": (lambda x, a: ng.random.normal(a, a), np.array([1.0]), 9),
    "gamma": (lambda x, a: ng.random.gamma(a, a), np.array([1.0]), 9),
    "bernoulli": (lambda x, a: ng.random.bernoulli(a), np.array([0.0]), 1),
    "choice": (lambda x, a: ng.random.choice(a, 8), np.array(1), 99),
    "multinomial": (lambda x, a: ng.random.multinomial(a, [0.5, 0.5]), np.array(2), 9),
}


def running_mean(x, momentum):
    mean = ng.ones(4)
    ng.nn.batch_norm(x, running_mean=mean, running_var=ng.ones(4), momentum=momentum, training=True)
    return mean


@pytest.mark.parametrize("name", [*DATA, *SETTINGS])
def test_a_change_is_seen(name):
    function, captured, later = (DATA | SETTINGS)[name]
    x, traces = ng.arange(8.0).reshape(2, 4), []
    compiled = ng.jit(lambda x: traces.append(1) or function(x, captured), strict=True)
    compiled(x)
    compiled(x)
    assert len(traces) == 1
    captured[...] = later
    ng.random.seed(0)
    got = compiled(x)
    ng.random.seed(0)
    np.testing.assert_allclose(got.asnumpy(), function(x, captured).asnumpy(), rtol=1e-5, strict=True)
    assert name in SETTINGS or len(traces) == 1


def test_q_is_checked_on_each_call():
    q = np.array([0.5])
    compiled = ng.jit(lambda x: ng.quantile(x, q), strict=True)
    compiled(ng.ones(3))
    q[0] = 1.01
    with pytest.raises(ValueError, match="between 0 and 1"):
        compiled(ng.ones(3))


def test_a_gradient_uses_the_swapped_values_of_its_call():
    scale, x = np.array([2.0], ">f4"), ng.ones(1)
    compiled = ng.jit(lambda x: (x * scale).sum(), strict=True)
    for value in (2, 3):
        scale[0] = value
        assert ng.grad(compiled)(x).item() == ng.grad(ng.checkpoint(compiled))(x).item() == value


def test_storing_a_traced_element_in_numpys_array_runs_eagerly():
    def f(x):
        buffer = np.zeros(2, "float32")
        buffer[0] = x[1]
        return x + buffer

    with pytest.warns(RuntimeWarning, match="eagerly"):
        assert ng.jit(f)(ng.array([1.0, 2.0])).tolist() == [3, 2]
