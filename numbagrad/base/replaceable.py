"""Functions that a tracer may take over, because what they are made of depends on their operands' sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from numbagrad.base.modes import modes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def replaceable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A tracer that has `replacements`, as ONNX export's has, gets each call of `function` whole."""

    @functools.wraps(function)
    def dispatch(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        tracer: Any = modes.tracer
        if tracer is not None and dispatch in getattr(tracer, "replacements", ()):
            return tracer.replacements[dispatch](tracer, *arguments, **keywords)
        return function(*arguments, **keywords)

    return dispatch
