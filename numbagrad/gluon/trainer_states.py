"""An optimizer's states as lists of arrays: to carry them over to another dtype or device, and to and from a file."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from numbagrad import ops
from numbagrad.base import trees
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer.base import Optimizer
from numbagrad.gluon.optimizer.fusing import State
from numbagrad.io.files import PathLike, load, save

_PROGRESS, _VERSION = "numbagrad.trainer", 1  # the entry of a state file that holds JSON


class FlatState(NamedTuple):
    arrays: list[Array]
    has_master: bool | None  # release 0.1 did not say, and so needs the dtype that it was saved with

    @classmethod
    def of(cls, state: State, optimizer: Optimizer, dtype: DType) -> FlatState:
        """For a weight of this dtype."""
        arrays = [ops.asarray(leaf) for leaf in trees.flatten(state)[0] if isinstance(leaf, Array)]
        return cls(arrays, bool(optimizer.multi_precision) and dtype.is_half)


def state_for(optimizer: Optimizer, index: Hashable, weight: Array, earlier: FlatState | None) -> State:
    """A new state, with the values of an `earlier` one. A cast may since have added or removed the master copy."""
    state = optimizer.create_state_multi_precision(index, weight)
    if earlier is None:
        return state
    (arrays, has_master), (values, had_master) = FlatState.of(state, optimizer, weight._layout.dtype), earlier
    if had_master not in (None, has_master):
        rest = slice(1, None) if optimizer._master_is_first else slice(-1)
        arrays, values = (arrays[rest], values) if has_master else (arrays, values[rest])
    needed, given = ([x.shape for x in each] for each in (arrays, values))
    if needed != given:
        raise ValueError(f"the optimizer needs a state of the shapes {needed} for a parameter, but has one of {given}")
    for x, value in zip(arrays, values, strict=True):
        ops.assign(x, ops.asarray(value, device=x.device))
    return state


def write_states(path: PathLike, progress: Mapping[str, Any], states: Mapping[int, FlatState]) -> None:
    record = {
        "version": _VERSION,
        "arrays": {index: len(state.arrays) for index, state in states.items()},
        "has_master": {index: state.has_master for index, state in states.items()},
        **progress,
    }
    arrays = {f"{index}.{k}": x for index, state in states.items() for k, x in enumerate(state.arrays)}
    save(path, {_PROGRESS: np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays})


def read_states(path: PathLike) -> tuple[dict[str, Any], dict[int, FlatState]]:
    arrays = load(path)
    if not isinstance(arrays, dict) or _PROGRESS not in arrays:
        raise ValueError("it was not written by save_states")
    progress = json.loads(arrays[_PROGRESS].asnumpy().tobytes())
    if progress["version"] != _VERSION:
        raise ValueError(f"it has version {progress['version']}, and this numbagrad reads version {_VERSION}")
    if not _is_well_formed({"has_master": {}, "rescale_grad": 1.0, **progress}):  # release 0.1 wrote neither
        raise ValueError("its record of the progress is damaged")
    return progress, {
        int(index): FlatState([arrays[f"{index}.{k}"] for k in range(count)], progress.get("has_master", {}).get(index))
        for index, count in progress["arrays"].items()
    }


def _is_well_formed(progress: Any) -> bool:
    """Asked before anything changes, so that a damaged file leaves the trainer as it was."""
    match progress:
        case {
            "arrays": dict(),
            "has_master": dict(),
            "rescale_grad": float(),
            "progress": {"settings": dict(), "scheduler": dict(), "counts": list(counts)},
            "loss_scale": None | [int() | float(), int()],
            "random": int(state),
        }:
            return 0 <= state < 1 << 53 and all(isinstance(count, int) for count in dict(counts).values())
    return False
