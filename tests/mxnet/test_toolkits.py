"""GluonCV, GluonNLP and GluonTS, unmodified, beside the real MXNet 1.9.1. The programs are in `toolkits/`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import environment_with


def run(program, library, role, folder, cases):
    if "MXNET_PYTHON" not in os.environ:
        pytest.skip("MXNET_PYTHON names no Python with MXNet 1.9.1")
    python = os.environ["MXNET_PYTHON"] if library == "real" else sys.executable
    command = [python, Path(__file__).parent / "toolkits" / f"{program}.py", library, role, folder, *cases]
    environment = environment_with(MXNET_HOME=folder, MPLBACKEND="agg")
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{library}: {done.stderr[-6000:]}"


def compare(program, cases, folder, writer="real", reader="ours"):
    run(program, writer, "writer", folder, cases.split())
    run(program, reader, "reader", folder, cases.split())
    for case in cases.split():
        with np.load(folder / case / "writer.npz") as wanted, np.load(folder / case / "reader.npz") as found:
            assert found.files == wanted.files != [], case
            for key in wanted.files:
                got, want, tolerance = found[key], wanted[key], float(key.split()[-1])
                assert (got.shape, got.dtype) == (want.shape, want.dtype), (case, key)
                if want.dtype.kind in "fu":
                    assert np.linalg.norm(got - want.astype(float)) <= tolerance * np.linalg.norm(want), (case, key)
                else:
                    assert got.tolist() == want.tolist(), (case, key)
        shutil.rmtree(folder / case)  # the weights are large


# Compiling a large model takes most of a minute, so here only the smaller ones are hybridized.
@pytest.mark.peers
@pytest.mark.parametrize(
    ("program", "cases"),
    [
        ("vision", "classifier:resnet18_v1b@eager yolo@eager ssd@eager faster_rcnn"),
        ("text", "bert weight_drop"),
        ("series", "deep_ar"),
    ],
)
def test_with_the_weights_of_mxnet(program, cases, tmp_path):
    compare(program, cases, tmp_path)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("program", "cases"),
    [
        ("vision", "exported:resnet18_v1b exported:yolo3_mobilenet0.25_voc exported:ssd_300_mobilenet0.25_voc:128"),
        ("series", "deep_ar"),
    ],
)
def test_mxnet_reads_what_we_write(program, cases, tmp_path):
    compare(program, cases, tmp_path, "ours", "real")


IMAGE_MODELS = """
    resnest14 se_resnet18_v2 mobilenetv3_small shufflenet_v1 shufflenet_v2 resnet18_v1b_0.89 resnet50_v1b_gn
    cifar_wideresnet16_10 cifar_resnext29_32x4d hrnet_w18_small_v1_c hrnet_w18_small_v1_s dla34 simple_pose_resnet18_v1b
    mobile_pose_mobilenetv3_small center_net_resnet18_v1b_dcnv2_voc center_net_dla34_voc
    monodepth2_resnet18_kitti_stereo_640x192"""
ESTIMATORS = """
    SimpleFeedForward Transformer MQCNN MQRNN NBEATS DeepState WaveNet DeepFactor CanonicalRNN
    GaussianProcess TemporalFusionTransformer DeepVAR GPVAR LSTNet DeepRenewalProcess"""
MORE = {
    "hybridized": ("vision", "classifier:resnet18_v1b yolo ssd"),
    "pyramids": ("vision", "pyramid mask_rcnn"),
    "other tasks": ("vision", "center_net@eager segmenter:DeepLabV3 new_classes parts"),
    "fewer classes": ("vision", "fewer_classes:ssd_300_mobilenet0.25_voc fewer_classes:center_net_resnet18_v1b_voc"),
    "devices": ("vision", "devices@eager"),
    "images": ("vision", " ".join(f"predicts:{name}:1:3:64:64" for name in IMAGE_MODELS.split())),
    "large images": (
        "vision",
        "predicts:ssd_300_vgg16_atrous_voc:1:3:300:300 predicts:ssd_300_resnet34_v1b_voc:1:3:300:300",
    ),
    "videos": (
        "vision",
        "predicts:r2plus1d_resnet18_kinetics400:1:3:4:32:32 predicts:i3d_nl5_resnet50_v1_kinetics400:1:3:8:32:32",
    ),
    "language models": ("text", "bert@eager bert_classifier language_model:awd language_model:gru big_language_model"),
    "sequences": ("text", "transformer samplers blocks elmo embeddings cache loaders threads"),
    "estimators": ("series", " ".join(f"estimator:{name}" for name in ESTIMATORS.split())),
    "distributions": ("series", "outputs zoneout going_on"),
}


@pytest.mark.nightly
@pytest.mark.parametrize("group", MORE)
def test_more_models(group, tmp_path):
    compare(*MORE[group], tmp_path)


@pytest.mark.nightly
def test_mxnet_reads_our_faster_rcnn(tmp_path):
    compare("vision", "exported:faster_rcnn_resnet50_v1b_custom", tmp_path, "ours", "real")
