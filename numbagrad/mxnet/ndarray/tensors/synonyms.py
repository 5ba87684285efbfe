"""Other names for the same operators. Most are older ones, which exported graphs still use."""

from __future__ import annotations

from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.tensors import arithmetic, casting, creation, indexing, reductions, shaping, slicing

__all__ = [
    "BlockGrad", "Cast", "Concat", "ElementWiseSum", "Flatten", "Reshape", "SliceChannel", "SwapAxis", "broadcast_axes",
    "broadcast_minus", "broadcast_plus", "choose_element_0index", "crop", "empty", "max_axis", "min_axis", "reverse",
    "sum_axis", "to_dlpack_for_write", "true_divide",
]  # fmt: skip


BlockGrad = nd_operator.synonym(casting.stop_gradient, "BlockGrad")
Cast = nd_operator.synonym(casting.cast, "Cast")
Concat = nd_operator.synonym(slicing.concat, "Concat")
ElementWiseSum = nd_operator.synonym(arithmetic.add_n, "ElementWiseSum")
Flatten = nd_operator.synonym(shaping.flatten, "Flatten")
Reshape = nd_operator.synonym(shaping.reshape, "Reshape")
SliceChannel = nd_operator.synonym(slicing.split, "SliceChannel")
SwapAxis = nd_operator.synonym(shaping.swapaxes, "SwapAxis")
broadcast_axes = nd_operator.synonym(shaping.broadcast_axis, "broadcast_axes")
broadcast_minus = nd_operator.synonym(arithmetic.broadcast_sub, "broadcast_minus")
broadcast_plus = nd_operator.synonym(arithmetic.broadcast_add, "broadcast_plus")
choose_element_0index = nd_operator.synonym(indexing.pick, "choose_element_0index")
crop = nd_operator.synonym(slicing.slice, "crop")
empty = nd_operator.synonym(creation.zeros, "empty")
max_axis = nd_operator.synonym(reductions.max, "max_axis")
min_axis = nd_operator.synonym(reductions.min, "min_axis")
reverse = nd_operator.synonym(shaping.flip, "reverse")
sum_axis = nd_operator.synonym(reductions.sum, "sum_axis")
to_dlpack_for_write = nd_operator.synonym(creation.to_dlpack_for_read, "to_dlpack_for_write")
true_divide = nd_operator.synonym(arithmetic.divide, "true_divide")
