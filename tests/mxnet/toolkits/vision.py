"""GluonCV's models, losses, metrics and transforms."""

# ruff: noqa: E402
import copy
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
from harness import Xavier, integers, leaves, main, mx, normal, weighted_sum

# isort: split
sys.modules["torch"] = None  # GluonCV refuses to load beside PyTorch 2
import gluoncv

del sys.modules["torch"]  # SciPy would stumble over the None
from gluoncv import loss as losses, model_zoo as zoo
from gluoncv.data.transforms import presets
from gluoncv.model_zoo.center_net.target_generator import CenterNetTargetGenerator
from gluoncv.model_zoo.rcnn.faster_rcnn.data_parallel import ForwardBackwardTask
from gluoncv.model_zoo.rcnn.faster_rcnn.faster_rcnn import custom_faster_rcnn_fpn
from gluoncv.utils import metrics

CLASSES = ["cat", "dog"]
BOXES = np.array([[8, 10, 40, 50, 0], [30, 20, 62, 44, 1]], "float32")
DEEP = 1e-2  # for gradients through many ReLUs and batch statistics, where a rounding flips a unit


def photo():
    return mx.nd.array(np.random.randint(0, 256, (64, 64, 3)), dtype="uint8")


def following_the_batch(block):
    """Untrained running statistics would saturate the scores or make them all alike."""
    if isinstance(block, mx.gluon.nn.BatchNorm):
        block._kwargs["momentum"] = 0.0


def model(name):
    has_base = any(kind in name for kind in "ssd yolo pose center_net kinetics _voc _ade citys monodepth".split())
    return zoo.get_model(name, pretrained=False, **{"pretrained_base": False} if has_base else {})


def keep_detections(run, net, x):
    run.share(net)
    run.hybridize(net)
    outputs = net(x)
    run.keep("shapes of detections", [np.array(each.shape) for each in outputs])
    run.keep("detections", [each[:, :5] for each in outputs], 1e-3)


def classifier(run, name, size=64):
    net, x, labels = zoo.get_model(name, pretrained=False), normal(4, 3, size, size), integers(10, 4)
    net.apply(following_the_batch)
    run.prepare(net, x)
    run.keep(
        "names", np.array([key.removeprefix(net.prefix) for key in net.collect_params() if key.startswith(net.prefix)])
    )
    run.train(net, lambda: mx.gluon.loss.SoftmaxCELoss()(net(x), labels), tolerance=DEEP)
    run.share(net)
    run.keep("scores", net(x), 1e-3)


def predicts(run, name, *shape):
    """Any model, without compiling it."""
    net, x = model(name), normal(*shape)
    run.prepare(net, x)
    net.hybridize(False)
    run.keep("outputs", net(x), 1e-3)


def yolo(run, name="yolo3_mobilenet0.25_custom"):
    net, x = zoo.get_model(name, classes=CLASSES, pretrained_base=False), normal(2, 3, 64, 64)
    net.apply(following_the_batch)
    run.prepare(net, x)
    _, *targets, boxes = sample_of(run, presets.yolo.YOLO3DefaultTrainTransform(64, 64, net))
    run.hybridize(net)
    run.train(net, lambda: net(x, boxes, *targets), tolerance=DEEP)
    net.set_nms(0.3, 50, 20)
    keep_detections(run, net, x)


def sample_of(run, transform, copies=2):
    """The transforms draw from Python's and NumPy's generators, which both sides seed alike."""
    image, *targets = transform(photo(), BOXES.copy())
    run.keep("targets", targets)
    run.keep("image's shape", np.array(image.shape))
    return run.shared(lambda: [mx.nd.stack(*[mx.nd.array(x)] * copies) for x in (image, *targets)])


def ssd(run, name="ssd_300_mobilenet0.25_custom", size=128):
    net = zoo.get_model(name, classes=CLASSES, pretrained_base=False, norm_kwargs={"momentum": 0.0})
    x = normal(4, 3, size, size)
    run.prepare(net, x)
    with mx.autograd.train_mode():
        anchors = net(x)[2]
    run.share(net)
    _, *targets = sample_of(run, presets.ssd.SSDDefaultTrainTransform(size, size, anchors), 4)
    run.train(net, lambda: losses.SSDMultiBoxLoss()(*net(x)[:2], *targets)[0], tolerance=DEEP)
    keep_detections(run, net, x)


FEW_PROPOSALS = {
    "rpn_train_pre_nms": 60,
    "rpn_train_post_nms": 16,
    "rpn_test_pre_nms": 60,
    "rpn_test_post_nms": 8,
    "rpn_min_size": 1,
    "rpn_channel": 32,
    "num_sample": 8,
    "roi_size": (4, 4),
    "clip": 4.14,
}
PYRAMID = {
    "pretrained_base": False,
    "min_stage": 2,
    "max_stage": 6,
    "strides": (4, 8, 16, 32, 64),
    "scales": (1, 2, 4, 8, 16),
    "alloc_size": (32, 32),
    "num_fpn_filters": 16,
    "num_box_head_conv": 1,
    "num_box_head_conv_filters": 16,
    "num_box_head_dense_filters": 32,
}


@contextmanager
def in_order():
    """The sampler of regions shuffles them by `F.random.uniform`, whose numbers differ."""
    with (
        mock.patch.object(mx.nd.random, "uniform", lambda *_, shape: mx.nd.arange(shape[0])),
        mock.patch.object(mx.sym.random, "uniform", lambda *_, shape: mx.sym.arange(shape[0])),
    ):
        yield


@contextmanager
def without_masked_regions():
    """On the CPU, MXNet's ROIAlign leaves their outputs unset. GluonCV masks none where `box_decode` is missing."""
    with mock.patch.dict(vars(mx.nd.contrib)), mock.patch.dict(vars(mx.sym.contrib)):
        del mx.nd.contrib.box_decode, mx.sym.contrib.box_decode
        yield


@without_masked_regions()
def pyramid(run):
    faster_rcnn(run, "pyramid")


def faster_rcnn(run, kind="plain"):
    if kind == "plain":
        net = zoo.faster_rcnn_resnet50_v1b_custom(CLASSES, pretrained_base=False, scales=(1, 2, 4), **FEW_PROPOSALS)
    else:
        net = custom_faster_rcnn_fpn(CLASSES, **PYRAMID, **FEW_PROPOSALS)
    x = normal(1, 3, 64, 64)
    run.prepare(net, x, init=Xavier(magnitude=3))
    keep_detections(run, net, x)
    transform = presets.rcnn.FasterRCNNDefaultTrainTransform(
        64, 64, net, ashape=net.ashape, multi_stage=kind != "plain"
    )
    batch = gluoncv.data.batchify.FasterRCNNTrainBatchify(net)([transform(photo(), BOXES.copy())])
    targets = [each.as_in_context(mx.cpu()) for each in leaves(batch)[1:]]
    run.keep("targets", targets)
    run.hybridize(net)
    loss = mx.gluon.loss
    kinds = loss.SigmoidBCELoss(), loss.HuberLoss(1 / 9), loss.SoftmaxCELoss(), loss.HuberLoss()
    task = ForwardBackwardTask(net, None, *kinds, 1.0, False)
    with in_order():
        run.keep("losses", task.forward_backward([x, *targets])[:4], 1e-3)
    run.keep_parameters("gradients", net, lambda p: p.grad() if p.grad_req != "null" else None, DEEP)
    mx.gluon.Trainer(net.collect_train_params(), "sgd", {"learning_rate": 1e-3}).step(1)
    run.keep_parameters("weights", net, lambda p: p.data())


@without_masked_regions()
def mask_rcnn(run):
    net, x = (
        zoo.custom_mask_rcnn_fpn(CLASSES, mask_channels=8, rcnn_max_dets=8, **PYRAMID, **FEW_PROPOSALS),
        normal(1, 3, 64, 64),
    )
    run.prepare(net, x)
    keep_detections(run, net, x)
    boxes = mx.nd.array(BOXES[None])
    assert net.target_generator  # which makes it
    run.hybridize(net)
    with in_order():
        run.train(net, lambda: weighted_sum(net(x, boxes[:, :, :4], boxes[:, :, 4:])[:3]), tolerance=DEEP)


def center_net(run, name="center_net_resnet18_v1b_voc"):
    net, x = zoo.get_model(name, pretrained_base=False), normal(2, 3, 64, 64)
    net.apply(following_the_batch)
    run.prepare(net, x)
    # Its own transform passes the classes as a column, of whose rows NumPy 2.4 makes no ints.
    made = CenterNetTargetGenerator(20, 16, 16)(BOXES[:, :4] / 4, BOXES[:, 4])
    heat, *targets = [mx.nd.stack(each, each) for each in made]

    def loss():
        heats, sizes, centres = net(x)
        distance = losses.MaskedL1Loss()
        return (
            losses.HeatmapFocalLoss(True)(heats, heat),
            distance(sizes, *targets[:2]),
            distance(centres, *targets[2:]),
        )

    run.train(net, loss, tolerance=DEEP)
    keep_detections(run, net, x)


def segmenter(run, name):
    net = getattr(zoo, name)(nclass=3, backbone="resnet50", pretrained_base=False, crop_size=48)
    x, labels = normal(4, 3, 48, 48), integers(4, 4, 48, 48) - 1
    run.prepare(net, x)
    metric = metrics.SegmentationMetric(3)
    metric.update(labels, outputs := net(x)[0])
    run.keep("outputs", [outputs, metric.get()], 1e-3)
    run.train(net, lambda: losses.MixSoftmaxCrossEntropyLoss()(*net(x), labels), tolerance=DEEP)


def new_classes(run):
    net = zoo.yolo3_mobilenet0_25_voc(pretrained_base=False)
    run.prepare(net, x := normal(1, 3, 64, 64))
    net.reset_class(["dog", "cat"], reuse_weights=["dog", "cat"])
    gluoncv.utils.freeze_bn(net)
    with mx.autograd.train_mode():
        run.keep("outputs", net(x)[4:], 1e-3)


def fewer_classes(run, name):
    """The rows of the classes that stay are copied to new heads."""
    net = model(name)
    run.prepare(net, x := normal(1, 3, 128, 128))
    net.reset_class(["dog", "cat"], reuse_weights=["dog", "cat"])
    heads = net.heads[0] if "center" in name else net.class_predictors
    run.keep_parameters("heads", heads, lambda p: p.data())
    run.keep("shapes", [np.array(each.shape) for each in copy.deepcopy(net)(x)])


def devices(run):
    """The parts of the script that trains segmentation."""
    net = zoo.FCN(3, "resnet50", pretrained_base=False, crop_size=32)
    x, labels, places = normal(4, 3, 32, 32), integers(3, 4, 32, 32), [mx.cpu(0), mx.cpu(1)]
    run.prepare(net, x)
    evaluator = gluoncv.model_zoo.segbase.MultiEvalModel(net, 3, places[:1], scales=[0.02, 0.08])
    run.keep("scales", evaluator.parallel_forward([x[0]]), 2e-2)  # it resizes as OpenCV does
    net = gluoncv.utils.parallel.DataParallelModel(net, places, False)
    criterion = gluoncv.utils.parallel.DataParallelCriterion(losses.MixSoftmaxCrossEntropyLoss(), places, False)
    schedule = gluoncv.utils.LRSequential([gluoncv.utils.LRScheduler("poly", base_lr=1e-3, niters=5)])
    trainer = mx.gluon.Trainer(net.module.collect_params(), "sgd", {"lr_scheduler": schedule, "momentum": 0.9})
    for _ in range(2):
        with mx.autograd.record():
            mx.autograd.backward(loss := criterion(net(x), labels))
        trainer.step(4)
        run.keep("losses", [loss, trainer.learning_rate], 1e-3)


def exported(run, name, size=64):
    """The writer exports, and the reader imports."""
    x, path = mx.nd.array(np.random.rand(1, size, size, 3) * 255), run.path()
    if run.is_writer:
        if "rcnn" in name:
            net = zoo.get_model(name, classes=CLASSES, pretrained_base=False, scales=(1, 2, 4), **FEW_PROPOSALS)
        else:
            net = model(name)
        net.initialize(Xavier(magnitude=3 if "res" in name else 6, factor_type="in"))
        preprocess = gluoncv.utils.export_helper._DefaultPreprocess()
        preprocess.initialize()
        outputs = net(preprocess(x))
        with mock.patch.dict(vars(mx.sym.contrib)):  # it takes an operator out of there
            gluoncv.utils.export_block(path, net, (size, size, 3))
    else:
        outputs = mx.gluon.SymbolBlock.imports(f"{path}-symbol.json", ["data"], f"{path}-0000.params")(x)
    run.keep("outputs", [each[:, :5] for each in leaves(outputs)], 1e-3)


def parts(run):
    """Losses, metrics and transforms by themselves."""
    scores, labels, maps = normal(4, 5), integers(5, 4), normal(2, 3, 6, 6)
    for number, (loss, x, *others) in enumerate(
        [
            (losses.FocalLoss(num_class=5), scores, labels),
            (losses.DistillationSoftmaxCrossEntropyLoss(2), scores, labels, normal(4, 5).softmax()),
            (losses.SoftmaxCrossEntropyLoss(), maps, integers(4, 2, 6, 6) - 1),
            (gluoncv.nn.block.SoftmaxHD(), maps),
            (gluoncv.nn.block.DSNT(6, "softmax"), maps),
            (gluoncv.nn.block.BatchNormCudnnOff(), maps),
            (gluoncv.nn.block.DUC(8), maps),
        ]
    ):
        run.prepare(loss, x, *others)
        loss.hybridize(not isinstance(loss, losses.SoftmaxCrossEntropyLoss))  # it reads a dtype
        x.attach_grad()
        with mx.autograd.record():
            total = weighted_sum(out := loss(x, *others))
        total.backward()
        run.keep(f"block {number}", [out, x.grad])
    boxes = mx.nd.array(BOXES[None])
    metric = metrics.VOC07MApMetric(class_names=CLASSES)
    metric.update(boxes[:, :, :4] + 2, boxes[:, :, 4:], normal(1, 2, 1), boxes[:, :, :4], boxes[:, :, 4:])
    heat = metrics.HeatmapAccuracy()
    heat.update([maps], [maps + normal(2, 3, 6, 6)])
    run.keep("metrics", [metric.get()[1], heat.get()[1]])
    image = photo()
    for preset in (presets.yolo, presets.ssd, presets.rcnn, presets.center_net):
        run.keep(preset.__name__, preset.transform_test(image, short=96), 2e-2)  # OpenCV rounds pixels otherwise
    run.keep("imagenet", presets.imagenet.transform_eval(image, 80, 64), 2e-2)
    run.keep("segmentation", presets.segmentation.test_transform(image, mx.cpu()))
    batchify = gluoncv.data.batchify.Tuple(gluoncv.data.batchify.Stack(), gluoncv.data.batchify.Pad(pad_val=-1))
    data = mx.gluon.data.SimpleDataset([(image, BOXES), (image, BOXES[:1])])
    for workers in (0, 1):
        run.keep(
            f"{workers} workers", list(mx.gluon.data.DataLoader(data, 2, batchify_fn=batchify, num_workers=workers))
        )


main(globals())
