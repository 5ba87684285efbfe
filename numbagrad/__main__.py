"""`python -m numbagrad info`, and `python -m numbagrad cache [--clear]`."""

from __future__ import annotations

import argparse
from importlib import import_module

from numbagrad.cpu import threads
from numbagrad.cpu.host import processor
from numbagrad.kernels import cache


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m numbagrad")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show versions, the processor and the number of threads")
    commands.add_parser("cache", help="show the kernel cache").add_argument(
        "--clear", action="store_true", help="empty it"
    )
    options = parser.parse_args()
    if options.command == "info":
        print(
            ", ".join(
                f"{name} {import_module(name).__version__}" for name in ("numbagrad", "numba", "llvmlite", "numpy")
            )
        )
        cpu = processor()
        print(f"processor: {cpu.name}, {8 * cpu.target.vector_bytes}-bit vectors, {threads.count()} threads")
    elif options.clear:
        for entry in cache.entries():
            entry.unlink(missing_ok=True)
    sizes = [entry.stat().st_size for entry in cache.entries()]
    print(f"cache: {len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB, in {cache.directory()}")


if __name__ == "__main__":
    main()
