"""Makes `import mxnet` give this layer."""

from __future__ import annotations

import logging
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from numbagrad.base.modes import Modes, is_main_thread, set_lasting
from numbagrad.mxnet.context import Context
from numbagrad.mxnet.unsupported import AbsentModule
from numbagrad.mxnet.versions import modes_for

_PACKAGE = "numbagrad.mxnet"


class _Finder:
    """Finds any submodule of a part that is left out."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent, _, _ = name.rpartition(".")
        is_absent = name.startswith("mxnet.") and isinstance(sys.modules.get(parent), AbsentModule)
        return ModuleSpec(name, self, is_package=True) if is_absent else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return AbsentModule(spec.name.removeprefix("mxnet."), sys.modules[spec.name.rpartition(".")[0]]._feature)

    def exec_module(self, module: ModuleType) -> None:
        pass


_FINDER = _Finder()


def _publish(name: str, module: ModuleType, above: tuple[ModuleType, ...] = ()) -> None:
    """Under MXNet's name, the very same module, so that no class exists twice."""
    sys.modules[name] = module
    for attribute, member in list(vars(module).items()):
        is_ours = isinstance(member, ModuleType) and member.__name__.startswith(("numbagrad.", "mxnet."))
        if member is module:  # one file here, and a package of several in MXNet
            sys.modules[f"{name}.{attribute}"] = module
        elif hasattr(module, "__path__") and is_ours and member not in above:
            _publish(f"{name}.{attribute}", member, (*above, module))


def install(version: str = "1.9", gpu_as_cpu: bool = False) -> None:
    """Make `import mxnet` give this layer, for the rest of the process, even if MXNet is installed.

    `version`, "1.9" or "2.0", decides where the two compute different things. With `gpu_as_cpu`,
    `mx.gpu(i)` is `mx.cpu(i)`. Both hold for every thread that has not chosen for itself, which a thread
    other than the main one does by calling this again.
    """
    package = sys.modules[_PACKAGE]
    if sys.modules.get("mxnet", package) is not package:
        raise RuntimeError("install: MXNet itself has been imported already; call install before `import mxnet`")
    chosen, is_first = modes_for(version, gpu_as_cpu), _FINDER not in sys.meta_path
    if is_first and not is_main_thread():  # a server may load all of a program on another thread
        for name, value in chosen.items():
            setattr(Modes, name, value)
    set_lasting(**chosen)
    _publish("mxnet", package)
    for name in [each for each in sys.modules if each.startswith(f"{_PACKAGE}.")]:  # those that a function's name hides
        sys.modules.setdefault(name.removeprefix("numbagrad."), sys.modules[name])
    Context.__module__ = "mxnet.context"  # GluonTS stores the name in predictors, which MXNet is to load too
    if (numba_log := logging.getLogger("numba")).level == logging.NOTSET:
        numba_log.setLevel(logging.WARNING)  # programs for MXNet log at DEBUG, where Numba prints all its IR
    if is_first:
        sys.meta_path.insert(0, _FINDER)
