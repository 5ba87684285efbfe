"""One record per operator, a file per family. The generic tests derive everything else from these.

A family's `COMPOSED` has the records of functions that only call operators. Those have no kernels of their own, so CI
checks their values and gradients once, and leaves the other tests to nightly. `TESTED_ELSEWHERE` names the public
functions that no record can describe.
"""

import importlib
import pkgutil

import pytest

_FAMILIES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
ELEMENTWISE, CALLS, COMPOSED, TESTED_ELSEWHERE = (
    [record for family in _FAMILIES for record in getattr(family, name, ())]
    for name in ("ELEMENTWISE", "CALLS", "COMPOSED", "TESTED_ELSEWHERE")
)


def cases(records):
    """For `parametrize`."""
    return [pytest.param(r, id=r.name, marks=[pytest.mark.nightly] * (r in COMPOSED)) for r in records]
