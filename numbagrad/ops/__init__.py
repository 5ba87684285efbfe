"""The operators, a file per family. `families.py` gathers the public ones.

This namespace also has the functions that Array's methods and the backward pass look up.
"""

import numpy as _numpy

from numbagrad.autograd.imperative import attach_grad as attach_grad, backward as backward, gradient_of as gradient_of
from numbagrad.base import lookup as _lookup
from numbagrad.cuda import synchronize as synchronize
from numbagrad.ops.casting import converted as converted
from numbagrad.ops.checks import checked as checked
from numbagrad.ops.conversions import warn_of_lost_gradient as warn_of_lost_gradient
from numbagrad.ops.creation import convert as convert
from numbagrad.ops.dlpack import to_dlpack as to_dlpack
from numbagrad.ops.families import *
from numbagrad.ops.gradients import accumulate as accumulate, conform as conform
from numbagrad.ops.indexing import get_item as get_item, set_item as set_item
from numbagrad.ops.interchange import (
    as_numpy as as_numpy,
    cuda_array_interface as cuda_array_interface,
    describe as describe,
    for_callback as for_callback,
    on_host as on_host,
    only_element as only_element,
)
from numbagrad.ops.members import (
    FlatIterator as FlatIterator,
    fill_with as fill_with,
    flags_of as flags_of,
    reorder as reorder,
    view_as as view_as,
)
from numbagrad.ops.overrides import call_function as call_function, call_ufunc as call_ufunc
from numbagrad.ops.restriding import cleared as cleared, restrided as restrided
from numbagrad.ops.shaping import flatten as flatten
from numbagrad.ops.slicing import assemble as assemble
from numbagrad.ops.writing import assign as assign, update as update

# Array's operators, such as `+`, have no use for `out=`, and are spared the wrapper that takes it.
vars(_lookup.ops).update(
    (name, value.__wrapped__ if isinstance(vars(_numpy).get(name), _numpy.ufunc) else value)
    for name, value in dict(globals()).items()
    if not name.startswith("_")
)
