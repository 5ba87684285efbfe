"""The detection operators and layers. `test_detection_peers.py` compares all their options with MXNet."""

import numpy as np
import pytest
from detection_cases import CASES, RUN, cases_of
from support import generator

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.mxnet import nd
from numbagrad.mxnet.gluon.deformable import DeformableConvolution, ModulatedDeformableConvolution

contrib = nd.contrib
RAMP = np.arange(48).reshape(1, 1, 8, 6)
_names = {"mx": mx, "numpy": np}
exec(RUN, _names)
run, head_gradient = _names["run"], _names["head_gradient"]


def operator(name):
    return getattr(nd if name == "ROIPooling" else contrib, name)


def assert_close(got, want, tolerance=1e-5):
    got, want = (x.asnumpy() if isinstance(x, nd.NDArray) else np.asarray(x) for x in (got, want))
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, 0, tolerance * max(1, np.abs(want[np.isfinite(want)]).max(initial=0)))


def test_nms_sorts_the_survivors_and_their_gradients_follow_them():
    rows = [[0, 0.5, 0, 0, 2, 2], [1, 0.6, 0, 0, 2, 2], [0, 0.9, 0, 0, 2, 3], [0, np.nan, 5, 5, 6, 6]]
    out, gradient = run("box_nms", [rows], {"id_index": 0})
    assert_close(out, [rows[2], rows[1], [-1] * 6, [-1] * 6])
    head = head_gradient((2, 6))
    assert_close(gradient, [[0] * 6, head[1], head[0], [0] * 6])


def test_iou_gives_zero_gradients_and_does_not_overflow_in_half_precision():
    out, *gradients = run("box_iou", [[[0, 0, 600, 400]], [[300, 0, 900, 400], [0, 0, 0, 0]]], {}, dtype="float16")
    assert out.tolist() == [[np.float16(1 / 3), 0]]
    assert [each.any() for each in gradients] == [False, False]


def test_decoding_undoes_encoding():
    anchors, refs = nd.array([[[0, 0, 2, 4], [1, 1, 3, 3]]]), nd.array([[[9, 9, 10, 10], [1, 0, 5, 2]]])
    deltas, mask = contrib.box_encode(*[nd.array([[1, -1]])] * 2, anchors, refs, nd.zeros(4), nd.ones(4))
    assert_close(deltas, [[[1, -0.25, np.log(2), np.log(0.5)], [0] * 4]])
    assert_close(mask, [[[1] * 4, [0] * 4]])
    assert_close(contrib.box_decode(deltas, anchors, format="corner"), [[[1, 0, 5, 2], [1, 1, 3, 3]]])


@pytest.mark.nightly
def test_multibox_targets_decode_to_their_objects():
    anchors = contrib.MultiBoxPrior(nd.ones((1, 1, 2, 2)), sizes=0.5)
    assert_close(anchors * 2, [[[0, 0, 1, 1], [1, 0, 2, 1], [0, 1, 1, 2], [1, 1, 2, 2]]])
    labels, scores = nd.array([[[1, 0.6, 0.1, 0.9, 0.4], [-1] * 5]]), nd.array([[[3, 0, 1, 2], [0] * 4, [0] * 4]])
    options = {"negative_mining_ratio": 1, "minimum_negative_samples": 2}
    deltas, _, classes = contrib.MultiBoxTarget(anchors, labels, scores, **options)
    assert_close(classes, [[-1, 2, 0, 0]])
    found = contrib.MultiBoxDetection(nd.array([[[1, 0, 1, 1], [0] * 4, [0, 1, 0, 0]]]), deltas, anchors)
    assert_close(found, [[[1, 1, 0.6, 0.1, 0.9, 0.4], *[[-1] * 6] * 3]])


def test_regions_of_a_ramp():
    ramp, rois = nd.array(RAMP), nd.array([[0, 0, 0, 4, 4], [-1, 0, 0, 4, 4], [1, 0, 0, 4, 4], [np.nan, 0, 0, 4, 4]])
    zeros = [[[[0, 0], [0, 0]]]] * 3
    assert_close(nd.ROIPooling(ramp, rois, (2, 2), 1), [[[[14, 16], [26, 28]]], *zeros])
    assert_close(contrib.ROIAlign(ramp, rois, (2, 2), 1), [[[[7, 9], [19, 21]]], *zeros])


@pytest.mark.parametrize("kind", [DeformableConvolution, ModulatedDeformableConvolution])
def test_a_new_deformable_layer_is_a_convolution(kind):
    x = nd.array(generator(0).normal(size=(2, 4, 5, 6)))
    layer = kind(6, 3, padding=1, groups=2, num_deformable_group=2, activation="relu", prefix="d_")
    layer.initialize()
    out, weight = layer(x), layer.collect_params()["d_deformable_conv_weight"].data()
    want = nd.Convolution(x, weight, kernel=(3, 3), pad=(1, 1), num_filter=6, num_group=2, no_bias=True)
    assert_close(out, nd.relu(want))
    assert repr(layer).startswith(f"{kind.__name__}(2 -> 6, kernel_size=(3, 3)")


@pytest.mark.nightly
@pytest.mark.parametrize("name", ["ModulatedDeformableConvolution", "RROIAlign"])
def test_gradients_that_mxnet_cannot_compute_on_a_cpu(name):
    ((inputs, options),) = cases_of(name, 1)
    arrays = [ng.array(x + 0.01 * (name != "RROIAlign")) for x in inputs]  # off the kinks at whole offsets
    count = 1 if name == "RROIAlign" else len(arrays)
    assert ng.gradcheck(lambda *first: ng.asarray(operator(name)(*first, *arrays[count:], **options)), *arrays[:count])


@pytest.mark.parametrize(
    "name", [n if n in ("box_nms", "ROIAlign") else pytest.param(n, marks=pytest.mark.nightly) for n in CASES]
)
def test_a_hybridized_block_gives_the_same(name):
    class Calling(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            return getattr(F if name == "ROIPooling" else F.contrib, name)(*inputs, **options)

    ((inputs, options),), block = cases_of(name, 1), Calling()
    block.hybridize()
    want, arrays = run(name, inputs, options), [nd.array(x) for x in inputs]
    for x in arrays:
        x.attach_grad()
    for _ in range(2):
        with mx.autograd.record():
            outs = block(*arrays)
        outs = list(outs) if isinstance(outs, list | tuple) else [outs]
        mx.autograd.backward(outs, [nd.array(head_gradient(y.shape)) for y in outs])
        for pair in zip([*outs, *(x.grad for x in arrays)], want, strict=True):
            assert_close(*pair)


@pytest.mark.nightly
@pytest.mark.parametrize("name", CASES)
def test_half_precision_is_single_precision_rounded(name):
    ((inputs, options),) = cases_of(name, 1)
    inputs = [x.astype("float16") for x in inputs]
    for got, want in zip(run(name, inputs, options, dtype="float16"), run(name, inputs, options), strict=True):
        assert got.dtype == np.float16
        assert_close(got, want, 4e-3)


@pytest.mark.nightly
@pytest.mark.parametrize("name", CASES)
def test_wild_numbers_give_results_of_the_usual_shapes(name):
    rng, wild = generator(0), [np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, -3e9, 1e6, -1]
    for inputs, options in cases_of(name, 2):
        shapes = [each.shape for each in run(name, inputs, options)]
        for share in (0.1, 0.3, 1):
            spoiled = [np.where(rng.random(x.shape) < share, rng.choice(wild, x.shape), x) for x in inputs]
            assert [each.shape for each in run(name, spoiled, options)] == shapes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: contrib.box_nms(x, score_index=2), "distinct columns"),
        (lambda x: contrib.box_iou(x, x), r"lhs must have shape \(\*, \*, \*, 4\)"),
        (lambda x: contrib.bipartite_matching(x), "threshold is required"),
        (lambda x: contrib.MultiBoxPrior(x, steps=(1, -1)), "steps"),
        (lambda x: contrib.MultiBoxDetection(x, x, x, background_id=1), "background_id=1"),
        (lambda x: contrib.Proposal(x, x, x), r"cls_prob must have shape \(1, 24, 8, 6\)"),
        (lambda x: contrib.ROIAlign(x, x[0, 0, :, :5], (2, 2), 1, position_sensitive=True), "1 channels"),
        (lambda x: contrib.PSROIPooling(x, x[0, 0, :, :5], 1, 2, 1), "1 channels are not 2"),
        (lambda x: contrib.DeformableConvolution(x, x, x, kernel=(8, 6), no_bias=True), "offset must have shape"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(nd.array(RAMP))


@pytest.mark.cuda
@pytest.mark.nightly
@pytest.mark.parametrize("name", CASES)
def test_a_gpu_gives_the_same(name):
    ((inputs, options),) = cases_of(name, 1)
    with mx.gpu(0):
        results = run(name, inputs, options)
    for pair in zip(results, run(name, inputs, options), strict=True):
        assert_close(*pair)


def test_symbols_have_the_inputs_outputs_and_shapes_of_mxnet():
    sym, data = mx.sym.contrib, mx.sym.var("x")
    assert sym.box_nms(data, name="n").list_outputs() == ["n_output0"]
    assert sym.MultiBoxTarget(name="t").list_outputs() == ["t_loc_target", "t_loc_mask", "t_cls_target"]
    proposals = sym.Proposal(data, output_score=True, rpn_post_nms_top_n=7)
    assert proposals.infer_shape(x=(1, 24, 5, 6))[:2] == ([(1, 24, 5, 6), (1, 48, 5, 6), (1, 3)], [(7, 5), (7, 1)])
    convolved = sym.DeformableConvolution(data, mx.sym.var("o"), kernel=(3, 3), num_filter=6, num_group=2)
    arguments, outputs, _ = convolved.infer_shape(x=(2, 4, 5, 6), o=(2, 18, 3, 4))
    assert (arguments[2:], outputs) == ([(6, 2, 3, 3), (6,)], [(2, 6, 3, 4)])
    for normalized in sym.SyncBatchNorm(data, name="b"), sym.BatchNormWithReLU(data, name="b"):
        assert normalized.list_auxiliary_states() == ["b_moving_mean", "b_moving_var"]
        assert normalized.infer_shape(x=(2, 4, 5, 6)) == ([(2, 4, 5, 6), (4,), (4,)], [(2, 4, 5, 6)], [(4,), (4,)])


@pytest.mark.nightly
@pytest.mark.parametrize("name", CASES)
def test_a_stored_graph_gives_the_same(name):
    ((inputs, options),) = cases_of(name, 1)
    arrays = {f"x{number}": nd.array(x) for number, x in enumerate(inputs)}
    symbol = getattr(mx.sym if name == "ROIPooling" else mx.sym.contrib, name)(*map(mx.sym.var, arrays), **options)
    graph, want = mx.sym.load_json(symbol.tojson()), run(name, inputs, options, backward=False)
    assert graph.infer_shape(**{key: x.shape for key, x in arrays.items()})[1] == [each.shape for each in want]
    for pair in zip(graph.eval(**arrays), want, strict=True):
        assert_close(*pair)


@pytest.mark.nightly
@pytest.mark.parametrize("name", ["ROIPooling", "ROIAlign"])
def test_no_regions_and_no_pixels(name):
    options = {"pooled_size": (2, 2), "spatial_scale": 1}
    with mx.np_shape():
        out, gradient, _ = run(name, [RAMP, np.zeros((0, 5))], options)
        assert (out.shape, gradient.any()) == ((0, 1, 2, 2), False)
        assert_close(run(name, [RAMP[:, :, :0], [[0, 0, 0, 4, 4]]], options)[0], np.zeros((1, 1, 2, 2)))


def test_arange_like_integers_truncates_its_start_and_step():
    assert contrib.arange_like(nd.zeros(4, dtype="int32"), start=0.5, step=1.7).asnumpy().tolist() == [0, 1, 2, 3]
