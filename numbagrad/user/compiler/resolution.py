"""Asks Numba what a call means for its arguments' types. Hold Numba's lock."""

from __future__ import annotations

from functools import cache
from typing import Any

from numba.core import errors, types
from numba.core.registry import cpu_target

from numbagrad.user import callees
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.support import safe_multiply


def _function_type(op: Any, kinds: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """And the types of the arguments that are not the callee or its receiver."""
    context = cpu_target.typing_context
    if op == "call":
        return kinds[0], kinds[1:]
    if isinstance(op, str):
        return context.resolve_getattr(kinds[0], op[1:].removesuffix("()")), kinds[1:]
    return context.resolve_value_type(op), kinds


def resolved(op: Any, kinds: tuple[Any, ...], keywords: tuple[str, ...]) -> tuple[Any, Any]:
    """The type of the function, and the call's signature."""
    function, rest = _function_type(op, kinds)
    if function is not None and isinstance(op, str) and op.startswith(".") and not op.endswith("()"):
        return None, function(*kinds)
    count = len(rest) - len(keywords)
    named = dict(zip(keywords, rest[count:], strict=True))
    called = function.instance_type if isinstance(function, types.TypeRef) else function
    signature = function and cpu_target.typing_context.resolve_function_type(called, rest[:count], named)
    if signature is None:
        raise errors.TypingError(f"Numba has no {name_of(op) or op}{kinds}")
    return function, signature


@cache
def resolved_for_numbers(op: Any, kinds: tuple[Any, ...]) -> tuple[Any, Any]:
    """`native.calls` emits a few itself, for arguments of one type; Numba would compile `min` for each pair."""
    if op is min or op is max or op is safe_multiply:
        common = cpu_target.typing_context.unify_types(*kinds, *[types.float32] * (op is safe_multiply))
        return None, common(common, common)
    return resolved(op, kinds, ())


def overload_of(op: Any, kinds: tuple[Any, ...], keywords: tuple[str, ...]) -> Any:
    """The Python function that a user's `@overload` or `@overload_method` gives for this call, if there is one."""
    if op.__hash__ is None or not (callable(op) or (isinstance(op, str) and op.startswith("."))):
        return None
    try:
        function, _ = _function_type(op, kinds)
    except (errors.NumbaError, ValueError):
        return None
    templates = [function.template] if isinstance(function, types.BoundFunction) else getattr(function, "templates", ())
    for template in templates:
        selector = getattr(template, "_overload_func", None)
        # Numba generates some of its own selectors, which then have no module.
        is_users = callees.python_function(selector) and (selector.__module__ or not name_of(op))
        if is_users and (implementation := _selected(selector, kinds, keywords)) is not None:
            return implementation
    return None


@cache
def _selected(selector: Any, kinds: tuple[Any, ...], keywords: tuple[str, ...]) -> Any:
    count = len(kinds) - len(keywords)
    try:
        found = selector(*kinds[:count], **dict(zip(keywords, kinds[count:], strict=True)))
    except (errors.NumbaError, TypeError):
        return None
    return callees.python_function(found[1] if isinstance(found, tuple) else found)
