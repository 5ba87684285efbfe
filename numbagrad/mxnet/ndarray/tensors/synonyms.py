"""Other names for the same operators. Most are older ones, which exported graphs still use."""

from __future__ import annotations

from inspect import unwrap

from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray.tensors import arithmetic, casting, creation, indexing, parts, reductions, shaping

__all__ = [
    "BlockGrad", "Cast", "Concat", "ElementWiseSum", "Flatten", "Reshape", "SliceChannel", "SwapAxis", "broadcast_axes",
    "broadcast_minus", "broadcast_plus", "choose_element_0index", "crop", "empty", "max_axis", "min_axis", "reverse",
    "sum_axis", "to_dlpack_for_write", "true_divide",
]  # fmt: skip


def synonym(function: AnyFunction, name: str) -> AnyFunction:
    return nd_operator(unwrap(function), name)


BlockGrad = synonym(casting.stop_gradient, "BlockGrad")
Cast = synonym(casting.cast, "Cast")
Concat = synonym(parts.concat, "Concat")
ElementWiseSum = synonym(arithmetic.add_n, "ElementWiseSum")
Flatten = synonym(shaping.flatten, "Flatten")
Reshape = synonym(shaping.reshape, "Reshape")
SliceChannel = synonym(parts.split, "SliceChannel")
SwapAxis = synonym(shaping.swapaxes, "SwapAxis")
broadcast_axes = synonym(shaping.broadcast_axis, "broadcast_axes")
broadcast_minus = synonym(arithmetic.broadcast_sub, "broadcast_minus")
broadcast_plus = synonym(arithmetic.broadcast_add, "broadcast_plus")
choose_element_0index = synonym(indexing.pick, "choose_element_0index")
crop = synonym(parts.slice, "crop")
empty = synonym(creation.zeros, "empty")
max_axis = synonym(reductions.max, "max_axis")
min_axis = synonym(reductions.min, "min_axis")
reverse = synonym(shaping.flip, "reverse")
sum_axis = synonym(reductions.sum, "sum_axis")
to_dlpack_for_write = synonym(creation.to_dlpack_for_read, "to_dlpack_for_write")
true_divide = synonym(arithmetic.divide, "true_divide")
