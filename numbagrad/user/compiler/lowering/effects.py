"""What a call that is left to Numba may do. Of a function that `names` does not know, the worst is assumed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.ssa.aggregates import leaf_types, may_hold_floats
from numbagrad.user.compiler.ssa.ir import MEMORY, Callee, is_reference

# They always return views of their arguments.
VIEWS = frozenset(
    """reshape transpose swapaxes moveaxis rollaxis expand_dims squeeze broadcast_to broadcast_arrays flip flipud fliplr
    rot90 atleast_1d atleast_2d atleast_3d split array_split hsplit vsplit dsplit view diagonal as_strided
    sliding_window_view""".split()
)
# They return their argument's memory, or something that leads to it, at least at times.
_MAY_ALIAS = VIEWS | set(
    """asarray asanyarray asarray_chkfinite ascontiguousarray asfortranarray asfarray ravel real imag T flat flags
    ctypes data base frombuffer nditer ndenumerate getitem real_if_close nan_to_num diff linalg.matrix_power astype
    iter next enumerate zip cast unpack conj pos trim_zeros""".split()
)
# They change their first argument. So does any method of a container that is not in _READING.
_WRITING = frozenset(
    """setitem delitem setattr fill sort() fill_diagonal put put_along_axis putmask place copyto itemset nan_to_num next
    next() iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift irshift random.shuffle
    pyrandom.shuffle heapify heappop heappush heappushpop heapreplace""".split()
)
_READING = frozenset("copy count index get keys values items union intersection difference".split())
_OUT_POSITIONS = {"dot": 2, "round": 2, "clip": 3, "cumsum": 3, "cumprod": 3, "outer": 2, "take": 3}
_CONTAINERS = types.List | types.ListType | types.DictType | types.Set


def call_name(op: Any, kinds: Sequence[Any]) -> str:
    """As `name_of`, but where the types change the meaning."""
    name, receiver = name_of(op), kinds[0] if kinds and isinstance(op, str) and op.startswith(".") else None
    if op == "call" or any(_is_foreign(leaf) for each in kinds for leaf in leaf_types(each)):
        return ""
    if isinstance(receiver, types.NumPyRandomGeneratorType):
        return f"Generator.{name}"
    if isinstance(receiver, types.TypeRef) and name in ("empty", "empty_list"):
        return "Dict.empty" if name == "empty" else "List.empty_list"
    return f"{name}()" if op == ".sort()" or ((op is min or op is max) and len(kinds) == 1) else name


def _is_foreign(kind: Any) -> bool:
    is_users = isinstance(kind, types.ClassInstanceType | types.StructRef | types.CPointer | types.RawPointer)
    return is_users or (kind != MEMORY and not type(kind).__module__.startswith("numba."))


def callee_of(op: Any, kinds: Sequence[Any], keywords: Sequence[str], result: Any) -> Callee:
    name, is_method = call_name(op, kinds), isinstance(op, str) and op.endswith("()")
    receiver = kinds[0] if kinds else None
    if not name:
        return Callee(op, "", tuple(kinds), tuple(keywords), result, tuple(range(len(kinds))), True, False)
    written = {k for k, each in enumerate(keywords, len(kinds) - len(keywords)) if each == "out"}
    first_output = op.nin if isinstance(op, np.ufunc) else _OUT_POSITIONS.get(name, len(kinds))
    written.update(k for k in range(first_output, len(kinds) - len(keywords)) if isinstance(kinds[k], types.Array))
    has_output, is_random = bool(written), name.startswith(("random.", "pyrandom.", "Generator."))
    if (name in _WRITING and (name != "nan_to_num" or len(kinds) > 1)) or (
        is_method and isinstance(receiver, _CONTAINERS) and name not in _READING
    ):
        written.add(0)
    written.update([0, 1] if name == "Generator.shuffle" else [0] if name.startswith("Generator.") else [])
    has_containers = any(_is_container(each) for each in (*kinds, result))
    is_aliasing = has_output or name in _MAY_ALIAS or (has_containers and not _copies_to_array(name, kinds, result))
    return Callee(
        op,
        name,
        tuple(kinds),
        tuple(keywords),
        result,
        tuple(sorted(written)),
        is_aliasing,
        not is_random and name != "print",
    )


def _is_container(kind: Any) -> bool:
    others = [each for each in leaf_types(kind) if is_reference(each) and each != MEMORY]
    return any(may_hold_floats(each) or isinstance(each, _CONTAINERS) for each in others)


def _copies_to_array(name: str, kinds: Sequence[Any], result: Any) -> bool:
    """Whether an array that comes of a list is new."""
    is_flat = all(
        isinstance(each.dtype, types.Number | types.Boolean)
        for each in kinds
        if isinstance(each, _CONTAINERS) and not isinstance(each, types.DictType)
    )
    is_listed = all(isinstance(each, types.List | types.ListType) or not _is_container(each) for each in kinds)
    return isinstance(result, types.Array) and is_listed and (is_flat or name == "array")
