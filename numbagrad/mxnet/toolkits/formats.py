"""MXNet's description of nested arrays: 0 for an array, -1 for None, n for a group of n symbols, and lists of those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from numbagrad.core.arrays import Array

Format = int | list["Format"]


def flatten(args: Any, inout_str: str = "input") -> tuple[list[Any], Format]:
    if args is None or isinstance(args, Array):
        return [args], -1 if args is None else 0
    if isinstance(args, list | tuple):
        parts = [flatten(each, inout_str) for each in args]
        return [leaf for leaves, _ in parts for leaf in leaves], [form for _, form in parts]
    if not hasattr(args, "list_outputs"):
        raise ValueError(f"a HybridBlock's {inout_str} must be arrays or symbols, in lists or not; got {args!r}")
    count = len(args.list_outputs())
    return [args], count if count > 1 else 0


def regroup(args: Sequence[Any], fmt: Format) -> Any:
    """The reverse of `flatten`."""

    def take(leaves: Iterator[Any], form: Format) -> Any:
        if not isinstance(form, int):
            return [take(leaves, each) for each in form]
        taken = list(islice(leaves, max(form, 1)))
        if form < -1 or len(taken) < max(form, 1) or (form == -1 and taken[0] is not None):
            raise ValueError(f"the {len(args)} values do not have the format {fmt}")
        return taken if form > 0 else taken[0]

    return take(iter(args), fmt)


def format_of(args: Any) -> Format | None:
    """None if there is more in them than MXNet's hybridized blocks can take or give."""
    try:
        return flatten(args)[1]
    except ValueError:
        return None
