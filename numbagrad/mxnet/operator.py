"""`mxnet.operator`: what users subclass to write an operator in Python. `nd.Custom` runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numbagrad.mxnet.base import MXNetError
from numbagrad.mxnet.records import by_op
from numbagrad.mxnet.unsupported import absent

__all__ = ["CustomOp", "CustomOpProp", "NDArrayOp", "NumpyOp", "PythonOp", "get_all_registered_operators", "register"]

Prop = TypeVar("Prop", bound="type[CustomOpProp]")

NDArrayOp, NumpyOp, PythonOp = (
    absent(f"operator.{name}", "the operator classes that CustomOp replaced")
    for name in ("NDArrayOp", "NumpyOp", "PythonOp")
)


class CustomOp:
    """The computation. Its methods get lists of arrays, and fill `out_data` or `in_grad` as `req` says."""

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        pass

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        pass

    def assign(self, dst: Any, req: str, src: Any) -> None:
        if req in ("write", "inplace"):
            dst[...] = src
        elif req == "add":
            dst[...] += src


class CustomOpProp:
    """Describes an operator, and makes its CustomOp. A subclass is given the operator's attributes, as strings."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> Sequence[str]:
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        return ["output"]

    def list_auxiliary_states(self) -> Sequence[str]:
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        """The shapes of the arguments, of the outputs, and of any auxiliary states."""
        return in_shape, [in_shape[0] for _ in self.list_outputs()], []

    def infer_type(self, in_type: Any) -> Any:
        return in_type, [in_type[0] for _ in self.list_outputs()], [in_type[0] for _ in self.list_auxiliary_states()]

    def infer_storage_type(self, in_stype: Any) -> Any:
        """Never asked, as all arrays are dense."""
        return in_stype, ["default"] * len(self.list_outputs()), ["default"] * len(self.list_auxiliary_states())

    def infer_storage_type_backward(
        self, ograd_stype: Any, in_stype: Any, out_stype: Any, igrad_stype: Any, aux_stype: Any
    ) -> Any:
        return tuple(["default"] * len(each) for each in (ograd_stype, in_stype, out_stype, igrad_stype, aux_stype))

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> list[int]:
        """Never asked: `backward` gets them all."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        return CustomOp()


_props: dict[str, type[CustomOpProp]] = {"custom_op": CustomOpProp}


def register(reg_name: str) -> Callable[[Prop], Prop]:
    """A decorator for a CustomOpProp, which `Custom` then finds by `op_type=reg_name`."""

    def note(prop: Prop) -> Prop:
        _props[reg_name] = prop
        return prop

    return note


def registered_prop(op_type: str | None) -> type[CustomOpProp]:
    if op_type not in _props:
        raise MXNetError(f"Custom: no operator is registered as op_type={op_type!r}; import the code that defines it")
    return _props[op_type]


def get_all_registered_operators() -> list[str]:
    """The names that graphs may use. Users' operators all go by "Custom"."""
    return sorted(by_op)
