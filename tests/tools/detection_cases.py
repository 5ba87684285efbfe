"""Random inputs and options for each detection operator. Coarse numbers make ties and empty boxes common."""

import numpy as np

RUN = """
def head_gradient(shape):
    return numpy.cos(numpy.arange(numpy.prod(shape))).reshape(shape).astype("float16")


def run(name, inputs, options, backward=True, dtype="float32"):
    arrays = [mx.nd.array(numpy.array(x), dtype=dtype) for x in inputs]
    for x in arrays:
        x.attach_grad()
    with mx.autograd.record():
        outs = getattr(mx.nd if name == "ROIPooling" else mx.nd.contrib, name)(*arrays, **options)
    outs = list(outs) if isinstance(outs, (list, tuple)) else [outs]
    if backward:
        mx.autograd.backward(outs, [mx.nd.array(head_gradient(y.shape), dtype=dtype) for y in outs])
        outs += [x.grad for x in arrays]
    return [x.asnumpy() for x in outs]
"""


def one_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def drawn(rng, **choices):
    return {name: one_of(rng, *each) for name, each in choices.items()}


def coarse(rng, low, high, shape, steps=8):
    return rng.integers(low * steps, high * steps + 1, shape) / steps


def boxes(rng, *shape, least=-0.125):
    corner = coarse(rng, -0.125, 0.75, (*shape, 2))
    return np.concatenate([corner, corner + coarse(rng, least, 0.75, (*shape, 2))], -1)


def regions(rng, images, scale, least=-3):
    corner = rng.uniform(-4, 10, (9, 2))
    box = np.hstack([corner, corner + rng.uniform(least, one_of(rng, 12, 90), (9, 2))]) / scale
    return np.hstack([rng.integers(images, size=(9, 1)), box])


def box_nms(rng):
    shape = one_of(rng, (70,), (2, 150), (2, 2, 9), (1, 1200))
    rows = [coarse(rng, -1, 2, (*shape, 1), 1), coarse(rng, -0.25, 1, (*shape, 1), 16), boxes(rng, *shape)]
    formats, flags = ("corner", "center"), (False, True)
    return [np.concatenate(rows, -1)], drawn(
        rng,
        overlap_thresh=(0.25, 0.5, 0, 0.9),
        valid_thresh=(0, 0.5, -1),
        topk=(-1, -1, 5, 60, 0),
        id_index=(-1, 0),
        background_id=(-1, 1),
        force_suppress=flags,
        in_format=formats,
        out_format=formats,
    )


def box_iou(rng):
    return [boxes(rng, *one_of(rng, (7,), (2, 5))), boxes(rng, 3, 6)], drawn(rng, format=("corner", "center"))


def bipartite_matching(rng):
    scores = coarse(rng, 0, 1, one_of(rng, (7, 4), (2, 3, 9), (2, 2, 30, 30)))
    return [scores], drawn(rng, is_ascend=(False, True), threshold=(0.5, 0.125, 1), topk=(-1, 0, 1, 3))


def box_encode(rng):
    choices = [coarse(rng, -1, 1, (2, 9), 1), coarse(rng, 0, 3, (2, 9), 1)]
    return [*choices, boxes(rng, 2, 9), boxes(rng, 2, 4), rng.normal(size=4), rng.uniform(0.1, 1, 4)], {}


def box_decode(rng):
    options = drawn(rng, std0=(1, 0.1), std1=(1, 0.3), std2=(1, 0.2), std3=(1, 0.4), clip=(-1, 0.25))
    return [rng.normal(size=(2, 9, 4)), boxes(rng, 1, 9)], options | drawn(rng, format=("corner", "center"))


def MultiBoxPrior(rng):
    options = drawn(rng, sizes=((0.5,), (0.7, 0.2)), ratios=((1,), (2, 1, 0.5)), clip=(False, True))
    options |= drawn(rng, steps=((-1, -1), (0.1, 0.3)), offsets=((0.5, 0.5), (0, 0.75)))
    return [np.ones((2, 1, *rng.integers(1, 6, 2)))], options


def MultiBoxTarget(rng):
    labels = np.concatenate([coarse(rng, 0, 2, (4, 5, 1), 1), boxes(rng, 4, 5), np.ones((4, 5, 1))], -1)
    labels[np.arange(5) >= rng.integers(6, size=(4, 1))] = -1
    options = drawn(rng, overlap_threshold=(0.5, 0.625, 0), ignore_label=(-1, 7), negative_mining_ratio=(-1, 3, 1.5))
    options |= drawn(rng, negative_mining_thresh=(0.5, 0.25), variances=((0.1, 0.1, 0.2, 0.2), (1, 2, 3, 4)))
    return [boxes(rng, 1, 200), labels, rng.normal(size=(4, 3, 200))], options


def MultiBoxDetection(rng):
    deltas = rng.normal(size=(2, 240)) * one_of(rng, 0, 1)
    options = drawn(rng, clip=(False, True), threshold=(0.01, 0.75), nms_threshold=(0.5, 0.25, 1, 0))
    options |= drawn(rng, force_suppress=(False, True), nms_topk=(-1, 10), variances=((0.1, 0.1, 0.2, 0.2), (0.3,) * 4))
    return [coarse(rng, 0, 1, (2, 4, 60)), deltas, boxes(rng, 1, 60)], options


def MultiProposal(rng, batch=2):
    options = drawn(rng, rpn_pre_nms_top_n=(-1, 50, 6000), rpn_post_nms_top_n=(10, 80), threshold=(0.7, 0.3))
    options |= drawn(rng, rpn_min_size=(2, 16), feature_stride=(8, 16), output_score=(False, True))
    options |= drawn(rng, iou_loss=(False, True), scales=((2, 4), (1.5, 8)), ratios=((0.5, 1, 2), (0.3, 1, 1.7)))
    info = rng.uniform(0.6, 1, (batch, 3)) * [5 * options["feature_stride"], 7 * options["feature_stride"], 2]
    return [coarse(rng, 0, 1, (batch, 12, 5, 7), 64), rng.normal(0, 0.5, (batch, 24, 5, 7)), info], options


def Proposal(rng):
    return MultiProposal(rng, 1)


def ROIPooling(rng):
    options = drawn(rng, pooled_size=((2, 3), (1, 1), (7, 7)), spatial_scale=(1, 0.5, 0.3))
    rois = regions(rng, 4, options["spatial_scale"]).round() - [1, 0, 0, 0, 0]
    return [coarse(rng, -2, 2, (2, one_of(rng, 3, 20), 9, 11)), rois], options


def ROIAlign(rng):
    options = drawn(rng, pooled_size=((2, 3), (1, 1), (3, 2)), spatial_scale=(1, 0.5, 0.3), sample_ratio=(-1, 0, 2, 3))
    options |= drawn(rng, position_sensitive=(False, True), aligned=(False, True))
    rois = regions(rng, 2, options["spatial_scale"], 0.1 if options["aligned"] else -3)  # or MXNet aborts
    return [rng.normal(size=(2, one_of(rng, 6, 36), 9, 11)), rois], options


def RROIAlign(rng):
    options = drawn(rng, pooled_size=((2, 3), (1, 1)), spatial_scale=(1, 0.3), sampling_ratio=(-1, 2))
    rois = np.hstack([regions(rng, 2, options["spatial_scale"]), rng.uniform(-180, 180, (9, 1))])
    return [rng.normal(size=(2, 5, 9, 11)), rois], options


def PSROIPooling(rng):
    options = drawn(rng, spatial_scale=(1, 0.5, 0.3), output_dim=(2, 6), pooled_size=(2, 3), group_size=(0, 1, 2))
    channels = options["output_dim"] * (options["group_size"] or options["pooled_size"]) ** 2
    return [rng.normal(size=(2, channels, 9, 11)), regions(rng, 2, options["spatial_scale"])], options


def DeformablePSROIPooling(rng):
    inputs, options = PSROIPooling(rng)
    options["group_size"] = options["group_size"] or options["pooled_size"]
    options |= drawn(rng, part_size=(0, 1, 2), sample_per_part=(1, 2, 4), trans_std=(0.1, 0.5))
    parts, options["no_trans"] = options["part_size"] or options["pooled_size"], one_of(rng, False, False, True)
    return inputs + [rng.normal(size=(9, one_of(rng, 2, 4), parts, parts))] * (not options["no_trans"]), options


def DeformableConvolution(rng, has_mask=False):
    options = drawn(rng, kernel=((3, 3), (1, 2)), stride=((1, 1), (2, 1)), dilate=((1, 1), (1, 2)))
    options |= drawn(rng, pad=((0, 0), (1, 2)), num_group=(1, 2), num_deformable_group=(1, 2), no_bias=(False, True))
    kernel, stride, dilate, pad = (np.array(options[name]) for name in ("kernel", "stride", "dilate", "pad"))
    size = ([6, 7] + 2 * pad - (kernel - 1) * dilate - 1) // stride + 1
    taps = kernel.prod() * options["num_deformable_group"]
    offset = rng.normal(size=(2, 2 * taps, *size)) * one_of(rng, 0, 1, 3)
    masks, biases = [rng.random((2, taps, *size))] * has_mask, [rng.normal(size=6)] * (not options["no_bias"])
    weight = rng.normal(size=(6, 4 // options["num_group"], *kernel))
    return [rng.normal(size=(2, 4, 6, 7)), offset, *masks, weight, *biases], options | {"num_filter": 6}


def ModulatedDeformableConvolution(rng):
    return DeformableConvolution(rng, has_mask=True)


CASES = {
    draw.__name__: draw
    for draw in (
        *(box_nms, box_iou, bipartite_matching, box_encode, box_decode),
        *(MultiBoxPrior, MultiBoxTarget, MultiBoxDetection, Proposal, MultiProposal),
        *(ROIPooling, ROIAlign, RROIAlign, PSROIPooling, DeformablePSROIPooling),
        *(DeformableConvolution, ModulatedDeformableConvolution),
    )
}


def cases_of(name, count):
    rng = np.random.default_rng(list(name.encode()))
    return [CASES[name](rng) for _ in range(count)]
