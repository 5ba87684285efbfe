"""The operators, a file per family. A family's `__all__` is its part of the public interface.

This namespace also has the functions that Array's methods and the backward pass look up.
"""

from numbagrad.autograd.imperative import attach_grad as attach_grad, backward as backward, gradient_of as gradient_of
from numbagrad.base import lookup as _lookup
from numbagrad.cuda import synchronize as synchronize
from numbagrad.ops.applying import *
from numbagrad.ops.brackets import *
from numbagrad.ops.calculus import *
from numbagrad.ops.casting import *
from numbagrad.ops.casting import converted as converted
from numbagrad.ops.checks import checked as checked
from numbagrad.ops.choosing import *
from numbagrad.ops.closeness import *
from numbagrad.ops.complex_parts import *
from numbagrad.ops.constructors import *
from numbagrad.ops.conversions import warn_of_lost_gradient as warn_of_lost_gradient
from numbagrad.ops.creation import *
from numbagrad.ops.creation import convert as convert
from numbagrad.ops.dlpack import *
from numbagrad.ops.dlpack import to_dlpack as to_dlpack
from numbagrad.ops.gradients import accumulate as accumulate, conform as conform
from numbagrad.ops.grids import *
from numbagrad.ops.histograms import *
from numbagrad.ops.index_arrays import *
from numbagrad.ops.indexing import *
from numbagrad.ops.indexing import get_item as get_item, set_item as set_item
from numbagrad.ops.inspection import *
from numbagrad.ops.interchange import (
    as_numpy as as_numpy,
    cuda_array_interface as cuda_array_interface,
    describe as describe,
    for_callback as for_callback,
    on_host as on_host,
    only_element as only_element,
)
from numbagrad.ops.keywords import replace_in_families as _replace_in_families, with_keywords as _with_keywords
from numbagrad.ops.linalg.contraction import *
from numbagrad.ops.linalg.vectors import *
from numbagrad.ops.manipulation import *
from numbagrad.ops.maths.arithmetic import *
from numbagrad.ops.maths.bessel import *
from numbagrad.ops.maths.comparisons import *
from numbagrad.ops.maths.division import *
from numbagrad.ops.maths.exponential import *
from numbagrad.ops.maths.floats import *
from numbagrad.ops.maths.logic import *
from numbagrad.ops.maths.powers import *
from numbagrad.ops.maths.rounding import *
from numbagrad.ops.maths.special import *
from numbagrad.ops.maths.trigonometry import *
from numbagrad.ops.members import (
    FlatIterator as FlatIterator,
    fill_with as fill_with,
    flags_of as flags_of,
    reorder as reorder,
    view_as as view_as,
)
from numbagrad.ops.moments import *
from numbagrad.ops.orderings import *
from numbagrad.ops.overrides import call_function as call_function, call_ufunc as call_ufunc
from numbagrad.ops.phases import *
from numbagrad.ops.polynomials import *
from numbagrad.ops.products import *
from numbagrad.ops.progressions import *
from numbagrad.ops.putting import *
from numbagrad.ops.quantiles import *
from numbagrad.ops.queries import *
from numbagrad.ops.reductions import *
from numbagrad.ops.repeating import *
from numbagrad.ops.resizing import *
from numbagrad.ops.restriding import cleared as cleared, restrided as restrided
from numbagrad.ops.scans import *
from numbagrad.ops.scatter_extremes import *
from numbagrad.ops.scattering import *
from numbagrad.ops.searching import *
from numbagrad.ops.selection import *
from numbagrad.ops.sets import *
from numbagrad.ops.shaping import *
from numbagrad.ops.shaping import flatten as flatten
from numbagrad.ops.signals import *
from numbagrad.ops.slicing import *
from numbagrad.ops.slicing import assemble as assemble
from numbagrad.ops.sorting import *
from numbagrad.ops.stacking import *
from numbagrad.ops.statistics import *
from numbagrad.ops.synonyms import *
from numbagrad.ops.writing import assign as assign, update as update

vars(_lookup.ops).update((name, value) for name, value in dict(globals()).items() if not name.startswith("_"))

_wrappers = _with_keywords(globals())
globals().update(_wrappers)
_replace_in_families(_wrappers)
# Array's methods take `out=` too. Its operators, such as `+`, have no use for that, and are spared the cost.
vars(_lookup.ops).update((name, f) for name, f in _wrappers.items() if not hasattr(f, "operator"))
