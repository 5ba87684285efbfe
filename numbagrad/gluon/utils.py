"""Spreading a batch over devices, clipping gradients, and downloading files."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.freshness import editing
from numbagrad.autograd.tape import Mode
from numbagrad.base.frames import warn_user
from numbagrad.core.arrays import Array, ArrayLike, identity
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon.optimizer.fusing import as_float
from numbagrad.graph import effects
from numbagrad.io.files import PathLike, replacing
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.transforms.jit import jit

__all__ = ["check_sha1", "clip_global_norm", "download", "split_and_load", "split_data"]


def split_data(data: ArrayLike, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[Array]:
    """`num_slice` views along `batch_axis`. Unless `even_split`, the first ones may be one longer."""
    x = ops.asarray(data)
    size, longer = divmod(x.shape[batch_axis], num_slice)
    if longer and even_split:
        raise ValueError(
            f"cannot split shape {x.shape} evenly into {num_slice} along axis {batch_axis}; pass even_split=False"
        )
    ends = itertools.accumulate(size + (number < longer) for number in range(num_slice - 1))
    return list(ops.split(x, list(ends), batch_axis))


def split_and_load(
    data: ArrayLike, ctx_list: Sequence[Any], batch_axis: int = 0, even_split: bool = True
) -> list[Array]:
    """One slice of `data` on each device."""
    parts = split_data(data, len(ctx_list), batch_axis, even_split)
    return [ops.asarray(part, device=device) for part, device in zip(parts, ctx_list, strict=True)]


@jit
def _clip(arrays: list[Array], max_norm: float) -> Array:
    wide = [ops.astype(ops.abs(x), x._layout.dtype.real.compute) for x in arrays]
    squares = [ops.asarray(ops.sum(ops.square(x)), device=arrays[0].device) for x in wide]
    norm = ops.sqrt(functools.reduce(ops.add, squares))
    factor = ops.where(ops.isfinite(norm), ops.minimum(max_norm / (norm + 1e-8), 1.0), 1.0)
    for x in arrays:
        ops.update(x, ops.multiply, ops.asarray(factor, device=x.device))
    return norm


def clip_global_norm(arrays: Sequence[Array], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place, so that together their norm is at most `max_norm`, and return what it was.

    A stale gradient stays stale. A norm that is not finite changes nothing. Without `check_isfinite`, which warns of
    that, the norm is returned as an array, and a GPU is not waited for. In a compiled function it is always an array.
    """
    if not arrays:
        raise ValueError("clip_global_norm: got no arrays")
    distinct = {identity(x): ops.stop_gradient(x) for x in arrays}  # a shared parameter counts once
    with Mode(False, None), editing(gradients := list(distinct.values())):
        norm = _clip(gradients, as_float(watched(max_norm)))
    if check_isfinite and not is_tracing():
        return _checked_norm(norm)
    if check_isfinite and not effects.is_in_body():  # a copy, as the caller may write to the norm before the report
        effects.on_each_run("clip_global_norm", _checked_norm, ops.copy(norm), is_report=True)
    return norm


def _checked_norm(norm: Array) -> float:
    if not math.isfinite(value := norm.item()):
        warn_user(f"clip_global_norm: the norm is {value}, so nothing was clipped", UserWarning)
    return value


def check_sha1(filename: PathLike, sha1_hash: str) -> bool:
    """Whether the file's SHA-1 digest, in lower-case hexadecimal, is `sha1_hash`."""
    import hashlib

    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash


def download(
    url: str, path: PathLike | None = None, overwrite: bool = False, sha1_hash: str | None = None, retries: int = 5
) -> str:
    """Fetch `url` to a file or into a directory, unless it is there, and return the file's name."""
    import shutil
    import urllib.error
    import urllib.request

    target = os.path.expanduser(os.fsdecode("." if path is None else path))
    target = os.path.join(target, url.rsplit("/", 1)[-1]) if os.path.isdir(target) else target
    if os.path.isfile(target) and not overwrite and (sha1_hash is None or check_sha1(target, sha1_hash)):
        return target
    os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
    while True:
        try:
            with replacing(target) as temporary:
                with urllib.request.urlopen(url, timeout=60) as response, open(temporary, "wb") as file:
                    shutil.copyfileobj(response, file)
                    if getattr(response, "length", None):
                        raise OSError("the connection ended early")
                if sha1_hash is not None and not check_sha1(temporary, sha1_hash):
                    raise OSError(f"its SHA-1 is not {sha1_hash}")
            return target
        except OSError as error:
            if is_refusal := isinstance(error, urllib.error.HTTPError):
                error.close()
            if (retries := retries - 1) < 0 or is_refusal:
                raise OSError(f"cannot download {url} to {target!r}: {error}") from None
