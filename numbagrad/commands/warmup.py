"""Fills the kernel cache, with a process for each core."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import runpy
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any

from tqdm import tqdm

from numbagrad.commands import workloads
from numbagrad.cpu import loader, runtime, threads
from numbagrad.kernels import progress
from numbagrad.kernels.specializations import specializations

tqdm.monitor_interval = 0  # no thread of its own, as we fork
_wanted: Sequence[loader.Recipe] = ()  # forked workers inherit these, which cannot be pickled


def common(dtypes: Sequence[str], device: str) -> None:
    jobs = list(itertools.product(workloads.FAMILIES, dtypes))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(threads.count(), len(jobs)), context, progress.silence) as pool:
        pending = [pool.submit(workloads.run, *job, device) for job in jobs]
        for job in tqdm(as_completed(pending), "compiling", len(jobs), unit="family"):
            job.result()


def _compile(number: int) -> None:
    loader.compile_to_disk(_wanted[number])


def script(path: str, arguments: Sequence[str]) -> None:
    """It really runs, as what it computes decides what comes next. A compiled function's kernels are made together."""
    progress.silence()
    with tqdm(desc="compiling", unit="kernel") as bar:

        def compile_together(recipes: Sequence[loader.Recipe]) -> None:
            global _wanted
            if len(_wanted := recipes) > 1 and threads.count() > 1 and hasattr(os, "fork"):
                loader.compile_to_disk(recipes[0])  # so that the workers inherit a compiler that has started
                with ProcessPoolExecutor(threads.count(), multiprocessing.get_context("fork")) as pool:
                    _advance(bar, pool.map(_compile, range(len(recipes))))
            else:
                _advance(bar, map(loader.compile_to_disk, recipes))

        runtime.entry()
        runtime.load_pool()
        loader.compile_ahead = compile_together
        sys.argv, sys.path[0] = [path, *arguments], os.path.dirname(os.path.realpath(path))
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
    print(f"{path} uses {len(specializations())} kernels")


def _advance(bar: Any, results: Iterable[None]) -> None:
    for _ in results:
        bar.update()
