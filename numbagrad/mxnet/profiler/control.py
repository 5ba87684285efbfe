"""Starting and stopping the profiler, and its reports."""

from __future__ import annotations

import atexit
import json
from typing import Any

from numbagrad.base.modes import Modes
from numbagrad.mxnet.base import MXNetError, not_supported
from numbagrad.mxnet.lasting import set_intercepting
from numbagrad.mxnet.profiler.recording import recording
from numbagrad.transforms.profiler import Timer, write_chrome_trace

__all__ = [
    "dump",
    "dump_profile",
    "dumps",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "set_config",
    "set_state",
]

_DEFAULTS = {"filename": "profile.json", "continuous_dump": True, "profile_all": False}
_DEFAULTS |= {"profile_symbolic": True, "profile_imperative": True, "profile_process": "worker"}
_WITHOUT_EFFECT = {
    "aggregate_stats",
    "dump_period",
    "gpu_memory_profile_filename_prefix",
    "profile_api",
    "profile_memory",
}
_COLUMNS = ("count", "total", "min", "max", "avg")
_TIMER = Timer()
_config: dict[str, Any] = dict(_DEFAULTS)


def _check_process(process: str) -> None:
    if process != "worker":
        raise not_supported("profiling parameter servers")


def _switch(is_running: bool, is_paused: bool, process: str = "worker") -> None:
    _check_process(process)
    wants_kernels = any(_config[f"profile_{kind}"] for kind in ("all", "symbolic", "imperative"))
    times_kernels = is_running and not is_paused and wants_kernels
    set_intercepting(_TIMER, times_kernels)
    Modes.kernel_timer = recording.time_kernel if times_kernels else None
    recording.is_running, recording.is_paused = is_running, is_paused


def set_config(**kwargs: Any) -> None:
    """What is not given goes back to its default. With `continuous_dump`, stopping writes the trace to `filename`."""
    if unknown := kwargs.keys() - _DEFAULTS.keys() - _WITHOUT_EFFECT:
        raise MXNetError(f"profiler.set_config: there are no settings {sorted(unknown)}")
    _check_process(kwargs.get("profile_process", "worker"))
    _config.update(_DEFAULTS | kwargs)
    _switch(recording.is_running, recording.is_paused)


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    if state not in ("run", "stop"):
        raise ValueError(f"profiler.set_state: the state must be 'run' or 'stop', got {state!r}")
    was_running = recording.is_running
    _switch(state == "run", False, profile_process)
    atexit.unregister(set_state)
    if state == "run":
        atexit.register(set_state)
    elif was_running and _config["continuous_dump"]:
        dump(finished=False)


def pause(profile_process: str = "worker") -> None:
    _switch(recording.is_running, True, profile_process)


def resume(profile_process: str = "worker") -> None:
    _switch(recording.is_running, False, profile_process)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Writes the Chrome trace. If it is `finished`, the profiler stops, and its next run begins a new trace."""
    _check_process(profile_process)
    write_chrome_trace(_config["filename"], recording.events)
    if finished:
        _switch(False, False)
        recording.events = []


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """The statistics so far: milliseconds under "Time", and the values of counters under "Memory"."""
    if format not in ("table", "json") or sort_by not in _COLUMNS:
        raise ValueError(f"profiler.dumps: format must be 'table' or 'json', and sort_by one of {_COLUMNS}")
    rows = sorted(recording.statistics.items(), key=lambda row: getattr(row[1], sort_by), reverse=not ascending)
    sections: dict[str, dict[str, Any]] = {"Time": {}, "Memory": {}}
    for (section, domain, name), found in rows:
        sections[section].setdefault(domain, {})[name] = {each.title(): getattr(found, each) for each in _COLUMNS}
    if reset:
        recording.statistics.clear()
    if format == "json":
        return json.dumps(sections | {"Unit": {"Time": "ms", "Memory": "as counted"}}, indent=4)
    lines = ["Profile statistics. Times are in ms."]
    for domain, named in (*sections["Time"].items(), *sections["Memory"].items()):
        lines += ["", domain, "".join(f"{each.title():>12}" for each in _COLUMNS) + "  Name"]
        for name, found in named.items():
            count, *values = found.values()
            lines.append(f"{count:12}{''.join(f'{value:12.4f}' for value in values)}  {name}")
    return "\n".join(lines) + "\n"


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    set_config(filename=filename, **{f"profile_{mode}": True})


profiler_set_state, dump_profile = set_state, dump
