"""What the profiler has noted, in all threads: events for a Chrome trace, and statistics by name."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numbagrad.transforms.profiler import chrome_event, measured


@dataclass
class Statistics:
    count: int = 0
    total: float = 0.0
    min: float = math.inf
    max: float = -math.inf

    def add(self, value: float) -> None:
        self.count, self.total = self.count + 1, self.total + value
        self.min, self.max = min(self.min, value), max(self.max, value)

    @property
    def avg(self) -> float:
        return self.total / self.count


class Recording:
    def __init__(self) -> None:
        self.is_running = self.is_paused = False
        self.events: list[dict[str, Any]] = []
        self.statistics = defaultdict[tuple[str, str, str], Statistics](Statistics)  # by section, domain and name

    @property
    def is_active(self) -> bool:
        return self.is_running and not self.is_paused

    def note(self, phase: str, domain: str, name: str, start: float, **fields: Any) -> None:
        if self.is_active:
            self.events.append(chrome_event(phase, name, start, cat=domain, **fields))

    def tally(self, section: str, domain: str, name: str, value: float) -> None:
        if self.is_active:
            self.statistics[section, domain, name].add(value)

    def note_span(self, domain: str, name: str, start: float, seconds: float) -> None:
        self.note("X", domain, name, start, dur=1e6 * seconds)
        self.tally("Time", domain, name, 1e3 * seconds)

    def time_kernel(self, name: str, run: Callable[[], Any]) -> Any:
        result, start, seconds = measured(run)
        self.note_span("operator", name, start, seconds)
        return result


recording = Recording()
