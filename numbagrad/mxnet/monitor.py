"""`mxnet.monitor`: statistics of the arrays in executors, for debugging."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import _as_list
from numbagrad.mxnet.ndarray.tensors.reductions import norm

__all__ = ["Monitor"]


def _root_mean_square(x: Array) -> Any:
    return norm(x) / math.sqrt(x.size)


def _shown(statistics: Any) -> str:
    arrays = _as_list(statistics)
    return "".join(f"{x.asscalar() if x.shape == (1,) else x.asnumpy()!s}\t" for x in arrays)


class Monitor:
    """In each `interval`th batch, from `tic` to `toc`, takes `stat_func` of the arrays whose names match `pattern`.

    Those are the operators' outputs, with `monitor_all` their inputs too, and the executors' arguments and states.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[Any], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval, self.stat_func, self.re_prog = interval, stat_func or _root_mean_square, re.compile(pattern)
        self.sort, self.monitor_all, self.activated, self.step = sort, monitor_all, False, 0
        self.queue: list[tuple[int, str, Any]] = []
        self.exes: list[Any] = []

    def stat_helper(self, name: str | bytes, array: Array) -> None:
        name = name.decode() if isinstance(name, bytes) else name
        if self.activated and self.re_prog.match(name):
            self.queue.append((self.step, name, self.stat_func(array)))

    def install(self, exe: Any) -> None:
        exe.set_monitor_callback(self.stat_helper, self.monitor_all)
        self.exes.append(exe)

    def tic(self) -> None:
        if self.step % self.interval == 0:
            self.activated, self.queue = True, []
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """The batch's number, the name and the statistic as text, for each array."""
        for executor in self.exes if self.activated else ():
            for name, array in (executor.arg_dict | executor.aux_dict).items():
                self.stat_helper(name, array)
        found, self.queue, self.activated = self.queue, [], False
        if self.sort:
            found.sort(key=lambda entry: entry[1])
        return [(step, name, _shown(statistics)) for step, name, statistics in found]

    def toc_print(self) -> None:
        for entry in self.toc():
            logging.info("Batch: %7d %-30s %s", *entry)
