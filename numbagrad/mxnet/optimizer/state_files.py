"""An Updater's states in a file: arrays as safetensors, and how they nest as JSON. Reading one runs no code."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer.fusing import State
from numbagrad.io import files
from numbagrad.io.errors import as_value_error
from numbagrad.io.files import PathLike
from numbagrad.mxnet.dialects import ND, NP
from numbagrad.mxnet.optimizer.updater import Updater

_CONTENTS, _VERSION = "numbagrad.updater", 1  # the entry that holds JSON
_ARRAY_KINDS = {"nd": ND.wrap, "np": NP.wrap, "plain": ops.asarray, "numpy": Array.asnumpy}


def _encoded(state: State, arrays: dict[str, Any]) -> Any:
    """JSON for `state`, whose arrays are added to `arrays`."""
    if isinstance(state, tuple | list):
        return {"tuple" if isinstance(state, tuple) else "list": [_encoded(part, arrays) for part in state]}
    if isinstance(state, Array | np.ndarray):
        kinds = {ND.array: "nd", NP.array: "np", np.ndarray: "numpy"}
        arrays[name := str(len(arrays))] = state
        return {"array": name, "kind": kinds.get(type(state), "plain")}
    if isinstance(state, np.number):
        return state.item()
    if isinstance(state, float | int | str | None):
        return state
    raise TypeError(f"a state to save consists of arrays, numbers, tuples and lists; got {type(state).__name__}")


def _decoded(encoded: Any, arrays: Mapping[str, Array]) -> State:
    match encoded:
        case {"tuple": list(parts)}:
            return tuple([_decoded(part, arrays) for part in parts])
        case {"list": list(parts)}:
            return [_decoded(part, arrays) for part in parts]
        case {"array": str(name), "kind": str(kind)}:
            return _ARRAY_KINDS[kind](arrays[name])  # type: ignore[operator]
        case float() | int() | str() | None:
            return encoded
    raise ValueError("its record of a state is damaged")


def _form(state: State) -> Any:
    if isinstance(state, tuple | list):
        return [_form(part) for part in state]
    return state.shape if isinstance(state, Array | np.ndarray) else None


def save(path: PathLike, updater: Updater, with_progress: bool = False) -> None:
    arrays: dict[str, Any] = {}
    contents = {
        "version": _VERSION,
        "states": [[_encoded(part, arrays) for part in pair] for pair in updater.states.items()],
        "progress": updater.optimizer.progress() if with_progress else None,
    }
    files.save(path, {_CONTENTS: np.frombuffer(json.dumps(contents).encode(), np.uint8), **arrays})


def load(path: PathLike, updater: Updater, weights: Mapping[Any, Array]) -> None:
    """Nothing changes unless each state fits the one of `weights` that has its index."""
    arrays, context = files.load(path), f"cannot load an optimizer's states from {os.fsdecode(path)!r}"
    with as_value_error(context):
        states, progress = _contents_of(arrays)
    for index in states.keys() & weights.keys():
        needed = _form(updater.optimizer.create_state_multi_precision(index, weights[index]))
        if needed != (found := _form(states[index])):
            raise ValueError(f"{context}: parameter {index!r} needs a state of the shapes {needed}, but it has {found}")
    if weights and (unknown := states.keys() - weights.keys()):
        raise ValueError(f"{context}: it has a state for parameter {unknown.pop()!r}, and there is no such parameter")
    if progress is not None:
        with as_value_error(context):
            updater.optimizer.resume(progress)
    updater.states, updater._loaded = states, set(states)


def _contents_of(arrays: Any) -> tuple[dict[Any, State], dict[str, Any] | None]:
    if not isinstance(arrays, dict) or _CONTENTS not in arrays:
        raise ValueError("it was not written by save_optimizer_states")
    contents = json.loads(arrays[_CONTENTS].asnumpy().tobytes())
    if contents["version"] != _VERSION:
        raise ValueError(f"it has version {contents['version']}, and this numbagrad reads version {_VERSION}")
    match progress := contents["progress"]:
        case None:
            pass
        case {"settings": dict(), "scheduler": dict(), "counts": list(counts)} if all(
            isinstance(count, int) for count in dict(counts).values()
        ):
            pass
        case _:
            raise ValueError("its record of the progress is damaged")
    return {_decoded(index, arrays): _decoded(state, arrays) for index, state in contents["states"]}, progress
