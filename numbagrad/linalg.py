"""Linear algebra on stacks of matrices, which lie in the last two axes.

Factorizations other than Cholesky's run in LAPACK, on the host. Half precision goes through float32, and integers give
the default float.
"""

from numpy.linalg import LinAlgError

from numbagrad.ops.linalg.array_api import cross, diagonal, outer, trace
from numbagrad.ops.linalg.cholesky import cholesky
from numbagrad.ops.linalg.contraction import tensordot, vecdot
from numbagrad.ops.linalg.eigenvalues import eig, eigh, eigvals, eigvalsh
from numbagrad.ops.linalg.exponential import expm
from numbagrad.ops.linalg.least_squares import lstsq
from numbagrad.ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from numbagrad.ops.linalg.qr import qr
from numbagrad.ops.linalg.singular_values import matrix_rank, pinv, svd, svdvals
from numbagrad.ops.linalg.solving import det, inv, matrix_power, slogdet, solve
from numbagrad.ops.linalg.substitution import solve_triangular
from numbagrad.ops.linalg.tensors import multi_dot, tensorinv, tensorsolve
from numbagrad.ops.products import matmul
from numbagrad.ops.shaping import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
