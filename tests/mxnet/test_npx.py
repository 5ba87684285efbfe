"""`mx.npx`. The bodies that it shares with `mx.nd` are tested there."""

import numpy as np
import pytest
from scipy import special

from numbagrad import mxnet as mx

npx = mx.npx
SCORES = np.array([[0.5, -1.0, 2.0], [3.0, 1.0, -2.0], [1.0, 2.0, 4.0]])
VISIBLE = np.array([[False, True, True], [False, False, False], [True, True, True]])
OUT_GRAD = np.arange(1.0, 10.0).reshape(3, 3)


def array(values):
    values = np.asarray(values)
    return mx.np.array(values, dtype=values.dtype)


def leaf(values):
    x = array(values)
    x.attach_grad()
    return x


def assert_close(got, want):
    assert type(got) is mx.np.ndarray
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "codes", "reverse", "want"),
    [
        ((2, 3, 4), -1, False, (24,)),
        ((2, 3, 4), (-1, -2), False, (8, 3)),
        ((2, 3, 4), (-1, -2), True, (6, 4)),
        ((2, 1, 4), (-2, -3, -2), False, (2, 4)),
        ((2, 3, 4), (-5, -4), False, (6, 4)),
        ((2, 3, 4), (-6, 1, -1, -4), False, (1, 2, 3, 4)),
        ((2, 3, 4), (-4, 2, -1, -6), True, (2, 3, 2, 2)),
        ((2, 0), (0, 5), False, (0, 5)),
        ((1,), (), False, ()),
    ],
)
def test_reshape_codes(shape, codes, reverse, want):
    values = np.arange(np.prod(shape), dtype="float64").reshape(shape)
    x = array(values)
    result = npx.reshape(x, codes, reverse=reverse)
    x[...] = -1
    assert_close(result, values.reshape(want))


@pytest.mark.parametrize(
    ("codes", "message"),
    [((-3, -4), "not 2"), ((-2, -5), "lacks"), ((-6, 4, -1, -4), "cannot split 2"), ((-7,), "no code")],
)
def test_reshape_names_what_does_not_fit(codes, message):
    with pytest.raises(mx.MXNetError, match=message):
        npx.reshape(array(np.ones((2, 3))), codes)


@pytest.mark.parametrize("log", [False, True])
def test_masked_rows_have_finite_gradients(log):
    x = leaf(np.where(VISIBLE, SCORES, np.nan))
    with mx.autograd.record():
        result = (npx.masked_log_softmax if log else npx.masked_softmax)(x, array(VISIBLE), temperature=2.0)
    result.backward(array(OUT_GRAD))
    value, gradient = np.full((3, 3), -np.inf if log else 0.0), np.zeros((3, 3))
    for row in (0, 2):
        key = row, VISIBLE[row]
        p, out_grad = special.softmax(SCORES[key] / 2), OUT_GRAD[key]
        value[key] = np.log(p) if log else p
        gradient[key] = (out_grad - p * out_grad.sum() if log else p * (out_grad - p @ out_grad)) / 2
    assert_close(result, value)
    assert_close(x.grad, gradient)


def test_index_add_counts_repeats():
    x, values = leaf(SCORES), leaf([10.0, 20.0, 30.0])
    with mx.autograd.record():
        result = npx.index_add(x, array([[0, 0, -1], [1, 1, 0]]), values)
    result.backward(array(OUT_GRAD))
    assert_close(result, SCORES + np.array([[0, 30, 0], [0, 0, 0], [30, 0, 0]]))
    assert_close(x.grad, OUT_GRAD)
    assert_close(values.grad, [2, 2, 7])
    assert_close(npx.index_add(x, array([[1, 1]]), values), SCORES + np.outer([0, 2, 0], [10, 20, 30]))
    with pytest.raises(IndexError):
        npx.index_add(x, array([[0], [3]]), array(1.0))


def test_index_update_replaces_rows():
    x, row = leaf(SCORES), leaf([7.0, 8.0, 9.0])
    with mx.autograd.record():
        result = npx.index_update(x, array([[0, 2]]), row)
    result.backward(array(OUT_GRAD))
    assert_close(result, [[7, 8, 9], SCORES[1], [7, 8, 9]])
    assert_close(x.grad, OUT_GRAD * [[0], [1], [0]])
    assert_close(row.grad, OUT_GRAD[0] + OUT_GRAD[2])


def test_nonzero_and_constraints():
    assert_close(npx.nonzero(array(VISIBLE)), np.argwhere(VISIBLE))
    assert_close(npx.constraint_check(array(VISIBLE[2]), "unused"), True)
    with pytest.raises(ValueError, match=r"^not in \{1\}$"):
        npx.constraint_check(array(VISIBLE), "not in {1}")


def test_shared_operators_give_np_arrays():
    x = array(SCORES)
    assert_close(npx.relu(x), np.maximum(SCORES, 0))
    assert_close(npx.activation(x, "tanh"), np.tanh(SCORES))
    assert_close(npx.fully_connected(x, x, num_hidden=3), SCORES @ SCORES.T)
    assert_close(npx.batch_dot(x[None], x[None], transpose_b=True), [SCORES @ SCORES.T])
    assert_close(npx.batch_flatten(x[None]), SCORES.reshape(1, 9))
    assert_close(npx.sequence_mask(x, array([0, 1, 3]), True, value=-9, axis=1), [[-9] * 3, [3, -9, -9], SCORES[2]])
    assert_close(npx.pick(x[0], array(2)), 2.0)
    assert_close(npx.one_hot(array(1), 3), [0, 1, 0])
    assert_close(npx.arange_like(x, axis=1), [0, 1, 2])
    assert_close(npx.topk(x), [[2], [0], [2]])
    assert_close(npx.foreach(lambda row, total: (row + total,) * 2, x, x[0] * 0)[0], SCORES.cumsum(0))
    assert (npx.topk(x).dtype, npx.shape_array(x).dtype) == (np.float32, np.int64)


def test_image_operators_give_np_arrays():
    assert_close(npx.image.flip_left_right(array(SCORES[:, :, None])), SCORES[:, ::-1, None])


def test_files_hold_np_arrays(tmp_path, mxnet_version):
    npx.set_np()
    npx.save(tmp_path / "list", [array(SCORES), array(2.0)])
    npx.savez(tmp_path / "zip", scores=array(SCORES))
    assert_close(npx.load(tmp_path / "list")[1], 2.0)
    assert_close(npx.load(tmp_path / "zip")["scores"], SCORES)


def test_has_the_names_of_mxnet():
    names = """Context activation arange_like batch_dot batch_flatten batch_norm broadcast_like cast constraint_check
        convolution cpu cpu_pinned current_context current_device deconvolution dropout embedding erf erfinv
        fully_connected gamma gammaln gather_nd gpu is_np_array is_np_shape layer_norm leaky_relu load log_softmax
        num_gpus one_hot pick pooling random relu reset_np reshape_like rnn seed set_np shape_array sigmoid slice
        smooth_l1 softmax stop_gradient topk use_np waitall"""
    assert set(names.split()) <= set(npx.__all__)
    anchors = npx.multibox_prior(mx.np.ones((1, 3, 1, 1)), sizes=[0.5])
    assert (type(anchors), anchors.tolist()) == (mx.np.ndarray, [[[0.25, 0.25, 0.75, 0.75]]])
    assert_close(npx.digamma(mx.np.ones(1, "float64")), [-np.euler_gamma])
