"""Counts the uses of NumPy's names in SciPy, scikit-learn and Matplotlib, and says which of them numbagrad lacks.

Run it as `python -m bench.numpy_names`. It reads the installed sources, tests included, and runs none of them.
"""

import ast
from collections import Counter
from functools import cache, reduce
from importlib.util import find_spec
from pathlib import Path

import numbagrad

PACKAGES = ("scipy", "sklearn", "matplotlib")
SUBMODULES = ("fft", "linalg", "random")  # each of their names counts by itself


def uses_in(source: bytes) -> Counter[str]:
    """How often a source spells each `np.NAME` or `np.SUBMODULE.NAME`."""
    uses: Counter[str] = Counter()
    for node in ast.walk(ast.parse(source)) if b"np." in source else ():
        match node:
            case ast.Attribute(ast.Attribute(ast.Name("np"), module), name) if module in SUBMODULES:
                uses[f"{module}.{name}"] += 1
            case ast.Attribute(ast.Name("np"), name) if name not in SUBMODULES:
                uses[name] += 1
    return uses


def uses_by_file() -> list[Counter[str]]:
    """The uses in each file of the packages that has any."""
    folders = [Path(find_spec(package).origin).parent for package in PACKAGES]
    return [uses for folder in folders for path in folder.rglob("*.py") if (uses := uses_in(path.read_bytes()))]


@cache
def is_offered(name: str) -> bool:
    """Whether numbagrad has this dotted name."""
    try:
        reduce(getattr, name.split("."), numbagrad)
    except AttributeError:
        return False
    return True


def share_offered(uses: Counter[str]) -> float:
    """The share of the uses whose names numbagrad has."""
    return sum(count for name, count in uses.items() if is_offered(name)) / uses.total()


def main() -> None:
    files = uses_by_file()
    uses = sum(files, Counter())
    whole = sum(all(map(is_offered, file)) for file in files)
    print(f"numbagrad has the names of {share_offered(uses):.1%} of {uses.total():,} uses.")
    print(f"{whole / len(files):.1%} of {len(files):,} files find every name that they use.")
    print(f"\n{'Missing name':32}{'Uses':>6}{'Files':>7}")
    for name, count in uses.most_common():
        if not is_offered(name):
            print(f"{name:32}{count:6}{sum(name in file for file in files):7}")


if __name__ == "__main__":
    main()
