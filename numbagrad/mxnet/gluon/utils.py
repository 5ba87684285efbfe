"""`mxnet.gluon.utils`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.gluon import utils as native
from numbagrad.gluon.block import HookHandle
from numbagrad.gluon.utils import check_sha1
from numbagrad.mxnet.dialects import dialect_of

__all__ = ["HookHandle", "check_sha1", "clip_global_norm", "download", "shape_is_known", "split_and_load", "split_data"]

replace_file = os.replace


def _array(data: Any) -> Array:
    return ops.asarray(data, None if isinstance(data, Array) else "float32")


def split_data(data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> Any:
    return dialect_of([data]).wrap(native.split_data(_array(data), num_slice, batch_axis, even_split))


def split_and_load(data: Any, ctx_list: Sequence[Any], batch_axis: int = 0, even_split: bool = True) -> Any:
    return dialect_of([data]).wrap(native.split_and_load(_array(data), ctx_list, batch_axis, even_split))


def clip_global_norm(arrays: Sequence[Array], max_norm: float, check_isfinite: bool = True) -> Any:
    return dialect_of(arrays).wrap(native.clip_global_norm(arrays, max_norm, check_isfinite))


def download(url: str, *arguments: Any, verify_ssl: bool = True, **options: Any) -> str:
    """Certificates are always verified."""
    return native.download(url, *arguments, **options)


def shape_is_known(shape: Sequence[int] | None) -> bool:
    if shape is None:
        return False
    return min(shape, default=0) >= 0 if modes.np_shape else min(shape, default=0) > 0


def _get_repo_url() -> str:
    return (
        os.environ.get("MXNET_GLUON_REPO", "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com").rstrip("/")
        + "/"
    )


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"
