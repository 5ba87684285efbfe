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
    "roi_pooling": "ROIPooling",
    "scalar_poisson": "random_poisson",
    "sequence_last": "SequenceLast",
    "sequence_mask": "SequenceMask",
    "sequence_reverse": "SequenceReverse",
    "slice_channel": "SliceChannel",
    "tensor_poisson": "sample_poisson",
}
_RENAMED_CONTRIB = {
    "deformable_convolution": "DeformableConvolution",
    "modulated_deformable_convolution": "ModulatedDeformableConvolution",
    "multibox_detection": "MultiBoxDetection",
    "multibox_prior": "MultiBoxPrior",
    "multibox_target": "MultiBoxTarget",
    "roi_align": "ROIAlign",
    "sync_batch_norm": "SyncBatchNorm",
}
_SAME = """add_n batch_dot broadcast_greater broadcast_like cast ctc_loss erf erfinv gamma gammaln gather_nd log_softmax
    norm one_hot pad pick relu reshape_like shape_array sigmoid slice slice_axis slice_like smooth_l1 softmax softsign
    stop_gradient topk"""
_CONTRIB = """arange_like bipartite_matching box_decode box_encode box_iou box_nms interleaved_matmul_encdec_qk
    interleaved_matmul_encdec_valatt interleaved_matmul_selfatt_qk interleaved_matmul_selfatt_valatt
    round_ste sign_ste"""

_ORIGINALS = {
    **{name: getattr(ndarray, original) for name, original in _RENAMED.items()},
    **{name: getattr(ndarray, name) for name in _SAME.split()},
    **{name: getattr(ndarray.contrib, name) for name in _CONTRIB.split()},
    **{name: getattr(ndarray.contrib, original) for name, original in _RENAMED_CONTRIB.items()},
}
OPERATORS: dict[str, AnyFunction] = {
    **{name: npx_operator.synonym(original, name) for name, original in _ORIGINALS.items()},
    **{name: refusing(f"npx.{name}", "the query") for name in ("get_cuda_compute_capability", "gpu_memory_info")},
}
