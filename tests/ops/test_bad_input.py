"""Bad input raises what NumPy raises, and the message names the operator and what it got."""

import numpy as np
import pytest

import numbagrad as ng

LIKE_NUMPY = [
    (lambda xp, x: x + x.T, r"add\(float32\[2, 3\], float32\[3, 2\]\).*broadcast"),
    (lambda xp, x: x @ x, r"matmul\(float32\[2, 3\], float32\[2, 3\]\).*3 columns.*2 rows"),
    (lambda xp, x: xp.matmul(x, 2), "matmul.*no axes"),
    (lambda xp, x: x[0] @ x, "matmul.*vector"),
    (lambda xp, x: x.sum(2), "sum: axis 2 is out of bounds"),
    (lambda xp, x: x.sum((0, -2)), "sum: .*repeated"),
    (lambda xp, x: x.mean(0.5), "mean: .*0.5"),
    (lambda xp, x: x.argmax((0, 1)), "argmax"),
    (lambda xp, x: x[:0].max(0), r"max\(float32\[0, 3\]\).*zero-size"),
    (lambda xp, x: x[:0].argmin(), "argmin.*zero-size"),
    (lambda xp, x: (np.sum if xp is np else ng.nn.softmax)(x, axis=-3), "softmax: axis -3"),
    (lambda xp, x: x.reshape(4, -1), r"reshape.*6 elements to \(4, -1\)"),
    (lambda xp, x: x.reshape(-1, -1), "reshape.*-1"),
    (lambda xp, x: x[:0].reshape(0, -1), "reshape"),
    (lambda xp, x: x.reshape(2.0, 3), "reshape.*2.0"),
    (lambda xp, x: x.transpose(0, 0), "transpose.*repeated"),
    (lambda xp, x: x.transpose(0), "transpose.*axes"),
    (lambda xp, x: x.squeeze(0), "squeeze"),
    (lambda xp, x: xp.expand_dims(x, 3), "expand_dims"),
    (lambda xp, x: xp.broadcast_to(x, (3,)), "broadcast_to"),
    (lambda xp, x: xp.concat([x, x.T]), "concat.*same shape"),
    (lambda xp, x: xp.concat([]), "concat"),
    (lambda xp, x: xp.stack([x, x[0]]), "same shape"),
    (lambda xp, x: xp.split(x, 2, axis=1), "split"),
    (lambda xp, x: x[2], "index 2 is out of bounds for axis 0 with size 2"),
    (lambda xp, x: x[0, 0, 0], "too many indices"),
    (lambda xp, x: x[0.5], "0.5"),
    (lambda xp, x: x["name"], "name"),
    (lambda xp, x: x[x], r"float32\[2, 3\]"),
    (lambda xp, x: x[..., ...], "ellipsis"),
    (lambda xp, x: x[::0], "step"),
    (lambda xp, x: x[0.5:], "slice"),
    (lambda xp, x: x[[True, False, True]], "boolean index"),
    (lambda xp, x: x[[0, 1], [0, 1, 2]], "broadcast"),
    (lambda xp, x: xp.take(x, [6]), "index 6"),
    (lambda xp, x: x.__setitem__(0, x), r"assign.*\(2, 3\)"),
    (lambda xp, x: x[0].__iadd__(x), r"\(2, 3\)"),
    (lambda xp, x: x.__setitem__(0, 1j), "complex"),
    (lambda xp, x: x.astype("int8").__setitem__((0, 0), np.nan), "NaN"),
    (lambda xp, x: x.__imatmul__(x.T[:, :1]), r"\(2, 1\)"),
    (lambda xp, x: xp.sort(x, axis=2), "sort: axis 2"),
    (lambda xp, x: xp.searchsorted(x, 1), "searchsorted"),
    (lambda xp, x: xp.cumulative_sum(x), "cumsum: an axis"),
    (lambda xp, x: xp.diff(x, n=-1), "diff"),
    (lambda xp, x: xp.quantile(x, 1.5), "quantile: .*1.5"),
    (lambda xp, x: xp.nanargmax(x * np.nan), "nanargmax: .*NaN"),
    (lambda xp, x: xp.take_along_axis(x, np.array([[3], [0]]), axis=1), "index 3"),
    (lambda xp, x: xp.bincount(np.array([1, -2])), "bincount: .*-2"),
    (lambda xp, x: xp.bincount(x[0]), "bincount: .*float32"),
    (lambda xp, x: xp.repeat(x, [1, -1], axis=0), "repeat: .*-1"),
    (lambda xp, x: xp.tile(x, -1), "tile"),
    (lambda xp, x: xp.pad(x, -1), "pad"),
    (lambda xp, x: xp.pad(x[:0], 1, "edge"), "pad: .*empty"),
    (lambda xp, x: xp.interp(1, x[0], x[:, 0]), "interp"),
    (lambda xp, x: xp.linspace(0, 1, -1), "linspace"),
    (lambda xp, x: x & x, "bitwise_and.*float32"),
    (lambda xp, x: -(x > 0), "negative.*logical_not"),
    (lambda xp, x: x.astype("int64") ** -1, "pow: .*negative.*-1"),
    (lambda xp, x: x + None, "unsupported operand"),
    (lambda xp, x: x.astype("float33"), "float33"),
    (lambda xp, x: bool(x), "ambiguous"),
    (lambda xp, x: len(x[0, 0, ...]), "0-d"),
    (lambda xp, x: xp.zeros((2, -1)), "zeros.*negative"),
    (lambda xp, x: xp.zeros((2**40, 2**40)), "too big"),
    (lambda xp, x: xp.zeros(2**55), "allocate"),
    (lambda xp, x: xp.zeros((1,) * 65), "64"),
    (lambda xp, x: xp.array([[1], [2, 3]]), "inhomogeneous"),
    (lambda xp, x: xp.arange(0, 1, 0), "arange"),
]


@pytest.mark.parametrize(("attempt", "message"), LIKE_NUMPY, ids=[message for _, message in LIKE_NUMPY])
def test_like_numpy(attempt, message):
    data = np.ones((2, 3), "float32")
    with pytest.raises(Exception) as numpys:  # noqa: PT011 (whichever NumPy raises)
        attempt(np, data.copy())
    kind = next(kind for kind in numpys.type.__mro__ if not kind.__name__.startswith(("_", "UFunc")))
    with pytest.raises(kind, match=message):
        attempt(ng, ng.array(data))


@pytest.mark.parametrize(
    "data", ["text", None, [1, None], ["1"], np.array(["a"]), np.ones(1, "datetime64[s]"), object()]
)
def test_data_that_is_not_numbers(data):
    with pytest.raises(TypeError):
        ng.asarray(data)


def test_bad_settings():
    with pytest.raises(ValueError, match="threads"):
        ng.set_num_threads(0)
    with pytest.raises(ValueError, match="unknown device 'gpu'"):
        ng.zeros(1, device="gpu")
    with pytest.raises(RuntimeError, match="cuda:0"):
        ng.zeros(1, device="cuda:0")
    assert not ng.cuda.is_available()
