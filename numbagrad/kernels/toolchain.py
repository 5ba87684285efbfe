"""What we take for granted about the interpreter and the compilers. Checked, so that a mismatch is named."""

from __future__ import annotations

import os
import sys
import sysconfig
from importlib import import_module

# We drive their pipelines through classes that are not public. The newest series is last.
_TESTED = {"numba": ("0.67", "0.68"), "llvmlite": ("0.49", "0.50")}


def check_interpreter() -> None:
    """The native runtime calls CPython's C interface, relies on its lock, and passes addresses in 64-bit words."""
    needs = {
        "CPython": sys.implementation.name == "cpython",
        "a 64-bit Python": sys.maxsize > 2**32,
        "a little-endian processor": sys.byteorder == "little",
        "a Python with the global interpreter lock": not sysconfig.get_config_var("Py_GIL_DISABLED"),
    }
    if missing := [need for need, is_met in needs.items() if not is_met]:
        raise ImportError(f"numbagrad needs {' and '.join(missing)}")


def check_version(package: str) -> None:
    version, tested = import_module(package).__version__, _TESTED[package]
    if ".".join(version.split(".")[:2]) not in tested and os.environ.get("NUMBAGRAD_ALLOW_UNTESTED") != "1":
        raise ImportError(
            f"numbagrad works with {package} {' and '.join(tested)}, and {version} is installed; "
            f'run `pip install "{package}=={tested[-1]}.*"`'
        )
