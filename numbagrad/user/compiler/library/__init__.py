"""What is known of the derivatives of NumPy's functions on arrays. Importing this fills the tables of `registry`."""

from numbagrad.user.compiler.library import (
    adjoints,
    containers,
    elementwise,
    factorizations,
    linalg,
    norms,
    products,
    reductions,
    sampling,
    sequences,
    sorting,
    statistics,
)

__all__ = [
    "adjoints",
    "containers",
    "elementwise",
    "factorizations",
    "linalg",
    "norms",
    "products",
    "reductions",
    "sampling",
    "sequences",
    "sorting",
    "statistics",
]
