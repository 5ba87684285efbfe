"""The message for a setting that an optimizer does not have, which is most often another library's name for one."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

_OUR_NAMES = {
    "lr": ("learning_rate",),
    "weight_decay": ("wd",),
    "betas": ("beta1", "beta2"),
    **dict.fromkeys(("b1", "beta_1"), ("beta1",)),
    **dict.fromkeys(("b2", "beta_2"), ("beta2",)),
    "eps": ("epsilon",),
    "alpha": ("rho",),
    "clipvalue": ("clip_gradient",),
    "scheduler": ("lr_scheduler",),
}


def _settings_of(kind: type) -> list[str]:
    """Each class passes on to its base those that it does not name."""
    constructors = [vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base)]
    arguments = [
        each for function in constructors for each in list(inspect.signature(function).parameters.values())[1:]
    ]
    return list(
        dict.fromkeys(each.name for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    )


def unknown_settings_error(kind: type, names: Sequence[str]) -> TypeError:
    import difflib

    known, faults = _settings_of(kind), []
    for name in names:
        meant = [
            each for each in _OUR_NAMES.get(name) or difflib.get_close_matches(name, known, 1, 0.7) if each in known
        ]
        faults.append(repr(name) + f" (use {' and '.join(map(repr, meant))})" * bool(meant))
    return TypeError(f"{kind.__name__} has no setting {' or '.join(faults)}; it takes {', '.join(known)}")
