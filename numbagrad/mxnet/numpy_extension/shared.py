"""The operators of `nd` that `npx` has too, for `np` arrays and under its own names."""

from __future__ import annotations

from numbagrad.mxnet import ndarray
from numbagrad.mxnet.dialects import AnyFunction, npx_operator
from numbagrad.mxnet.ndarray.networks.absent import refusing

_RENAMED = {
    "activation": "Activation",
    "batch_flatten": "Flatten",
    "batch_norm": "BatchNorm",
    "convolution": "Convolution",
    "deconvolution": "Deconvolution",
    "dropout": "Dropout",
    "embedding": "Embedding",
    "fully_connected": "FullyConnected",
    "group_norm": "GroupNorm",
    "instance_norm": "InstanceNorm",
    "layer_norm": "LayerNorm",
    "leaky_relu": "LeakyReLU",
    "pooling": "Pooling",
    "rnn": "RNN",
    "sequence_last": "SequenceLast",
    "sequence_mask": "SequenceMask",
    "sequence_reverse": "SequenceReverse",
    "slice_channel": "SliceChannel",
}
_SAME = """batch_dot broadcast_like cast ctc_loss erf erfinv gamma gammaln gather_nd log_softmax one_hot pick relu
    reshape_like shape_array sigmoid slice slice_axis slice_like smooth_l1 softmax stop_gradient topk"""
_CONTRIB = """arange_like interleaved_matmul_encdec_qk interleaved_matmul_encdec_valatt interleaved_matmul_selfatt_qk
    interleaved_matmul_selfatt_valatt"""
_DETECTION = "box_iou box_nms multibox_detection multibox_prior multibox_target roi_pooling"

_ORIGINALS = {
    **{name: getattr(ndarray, original) for name, original in _RENAMED.items()},
    **{name: getattr(ndarray, name) for name in _SAME.split()},
    **{name: getattr(ndarray.contrib, name) for name in _CONTRIB.split()},
}
OPERATORS: dict[str, AnyFunction] = {
    **{name: npx_operator.synonym(original, name) for name, original in _ORIGINALS.items()},
    **{name: refusing(f"npx.{name}", "the detection operator") for name in _DETECTION.split()},
    **{name: refusing(f"npx.{name}", "the query") for name in ("get_cuda_compute_capability", "gpu_memory_info")},
}
