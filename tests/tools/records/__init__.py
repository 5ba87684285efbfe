"""One record per operator, a file per family. The generic tests derive everything else from these.

A family's `TESTED_ELSEWHERE` names the public functions that no record can describe.
"""

import importlib
import pkgutil

_FAMILIES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
ELEMENTWISE, CALLS, TESTED_ELSEWHERE = (
    [record for family in _FAMILIES for record in getattr(family, name, ())]
    for name in ("ELEMENTWISE", "CALLS", "TESTED_ELSEWHERE")
)
