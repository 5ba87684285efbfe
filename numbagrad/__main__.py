"""`python -m numbagrad info | selftest | warmup | cache`."""

from __future__ import annotations

import argparse
import os
from importlib import import_module

from numbagrad.base import dtypes
from numbagrad.base.layout import as_device
from numbagrad.cpu import threads
from numbagrad.cpu.host import processor
from numbagrad.kernels import cache


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m numbagrad")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show versions, the processor and the number of threads")
    selftest = commands.add_parser("selftest", help="check results and bandwidth on a device, and print a report")
    selftest.add_argument("--device", default="cpu", help="such as cuda:0")
    warmup = commands.add_parser("warmup", help="compile common kernels, or those of a script, into the cache")
    floats = [dtype.name for dtype in dtypes.ALL if dtype.kind == "float"]
    warmup.add_argument("--dtype", action="append", choices=floats, help="of common kernels; may be repeated")
    warmup.add_argument("--device", default="cpu", help="of common kernels")
    warmup.add_argument("script", nargs="?", help="is run, with all its effects")
    warmup.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    commands.add_parser("cache", help="show the cache").add_argument("--clear", action="store_true", help="empty it")
    options = parser.parse_args()
    if "device" in options:
        try:
            options.device = as_device(options.device)
        except ValueError as error:
            parser.error(str(error))
    if options.command == "warmup":
        if options.script and not os.path.isfile(options.script):
            parser.error(f"there is no file {options.script!r}")
        if not cache.is_writable():
            parser.error(f"cannot keep kernels in {cache.directory()}; set NUMBAGRAD_CACHE_DIR")
    return options


def main() -> None:
    options = _options()
    if options.command in ("info", "selftest"):
        packages, cpu = map(import_module, ("numbagrad", "numba", "llvmlite", "numpy")), processor()
        print(", ".join(f"{package.__name__} {package.__version__}" for package in packages))
        print(f"processor: {cpu.name}, {8 * cpu.target.vector_bytes}-bit vectors, {threads.count()} threads")
    if options.command == "selftest":
        from numbagrad.commands import selftest

        raise SystemExit(0 if selftest.run(options.device) else 1)
    if options.command == "warmup":
        from numbagrad.commands import warmup

        if options.script:
            warmup.script(options.script, options.arguments)
        else:
            warmup.common(options.dtype or ["float32", "float64"], options.device)
    elif options.command == "cache" and options.clear:
        cache.shrink(0)
    sizes = [status.st_size for _, status in cache.entries()]
    print(f"cache: {len(sizes)} kernels, {sum(sizes) / 1e6:.1f} of {cache.limit() / 1e6:g} MB, in {cache.directory()}")


if __name__ == "__main__":
    main()
