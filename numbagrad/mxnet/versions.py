"""All that MXNet 1.9 and 2.0 compute differently."""

from __future__ import annotations

from dataclasses import dataclass

from numbagrad.base.modes import modes


@dataclass(frozen=True)
class Version:
    number: str
    starts_with_numpy_semantics: bool
    nd_element_is_scalar: bool  # `vector[i]` has shape (), not (1,)
    np_array_keeps_numpy_dtype: bool  # else it makes float32
    np_full_follows_value: bool  # else it makes float32
    attach_grad_cuts_history: bool
    keys_are_paths: bool  # of `collect_params`: "0.weight", not "dense0_weight"
    sequential_spreads_tuples: bool  # over the next block's arguments
    hybridizes_on_symbols: bool  # see `lone_outputs.py`
    saves_zip: bool  # parameters as a ZIP of .npy files, not in the binary format
    group_norm_scales_groups: bool  # one gamma per group, not per channel
    rnn_has_flat_parameter: bool  # `rnn_param`, not `l0_i2h_weight` and its siblings
    has_legacy_losses: bool  # KLDivLoss sums over classes, and the Poisson and cosine losses reduce as in 1.9
    has_legacy_optimizers: bool  # epsilon is inside the root, and some add weight decay before they clip
    sgd_learning_rate: float  # the default, of NAG too
    default_rate_overrides_scheduler: bool
    has_legacy_metrics: bool  # they average each batch's score, not the samples, and order their arguments otherwise


VERSIONS = {
    "1.9": Version(
        number="1.9.1",
        starts_with_numpy_semantics=False,
        nd_element_is_scalar=False,
        np_array_keeps_numpy_dtype=True,
        np_full_follows_value=False,
        attach_grad_cuts_history=True,
        keys_are_paths=False,
        sequential_spreads_tuples=False,
        hybridizes_on_symbols=True,
        saves_zip=False,
        group_norm_scales_groups=True,
        rnn_has_flat_parameter=False,
        has_legacy_losses=True,
        has_legacy_optimizers=True,
        sgd_learning_rate=0.01,
        default_rate_overrides_scheduler=False,
        has_legacy_metrics=True,
    ),
    "2.0": Version(
        number="2.0.0",
        starts_with_numpy_semantics=True,
        nd_element_is_scalar=True,
        np_array_keeps_numpy_dtype=False,
        np_full_follows_value=True,
        attach_grad_cuts_history=False,
        keys_are_paths=True,
        sequential_spreads_tuples=True,
        hybridizes_on_symbols=False,
        saves_zip=True,
        group_norm_scales_groups=False,
        rnn_has_flat_parameter=True,
        has_legacy_losses=False,
        has_legacy_optimizers=False,
        sgd_learning_rate=0.1,
        default_rate_overrides_scheduler=True,
        has_legacy_metrics=False,
    ),
}


def current_version() -> Version:
    """Ask when a value is needed, never at import: `install` comes later."""
    return VERSIONS[modes.mxnet_version]


def modes_for(version: str, gpu_as_cpu: bool = False) -> dict[str, str | bool]:
    """The modes that a program for this version starts with."""
    series = ".".join(str(version).split(".")[:2])
    if series not in VERSIONS:
        raise ValueError(f"the MXNet version must be '1.9' or '2.0', got {version!r}")
    is_numpy = VERSIONS[series].starts_with_numpy_semantics
    return {"mxnet_version": series, "gpu_as_cpu": bool(gpu_as_cpu), "np_shape": is_numpy, "np_array": is_numpy}
