"""Contractions, linear algebra and Fourier transforms."""

import numpy as np
from support import kind

from records.kinds import Call, floating, magnitude, summed


def length(dtype):
    return magnitude(floating(dtype))


def spectral(dtype):
    return np.dtype("complex128" if kind(dtype) in "fc" and magnitude(dtype).itemsize == 8 else "complex64")


CALLS = [
    Call("tensordot", [(2, 3, 4), (4, 2, 5)], lambda xp, a, b: xp.tensordot(a, b, axes=([0, -1], [1, 0]))),
    Call("vecdot", [(2, 4, 3), (4, 1)], lambda xp, a, b: xp.vecdot(a, b, axis=-2)),
    Call("dot", [(2, 3), (2, 3, 4)], lambda xp, a, b: xp.dot(a, b)),
    Call("inner", [(2, 3), (4, 3)], lambda xp, a, b: xp.inner(a, b)),
    Call("outer", [(2, 2), (3,)], lambda xp, a, b: xp.outer(a, b)),
    Call("einsum", [(2, 3, 3, 2), (4, 3, 1)], lambda xp, a, b: xp.einsum("biij,kib->kb", a, b)),
    Call("diagonal", [(4, 2, 3)], lambda xp, a: xp.diagonal(a, -1, 0, 2)),
    Call("trace", [(3, 4, 2)], lambda xp, a: xp.trace(a, 1), summed),
    Call("diag", [(3,)], lambda xp, a: xp.diag(a, -1)),
    Call("cross", [(2, 3), (3,)], lambda xp, a, b: xp.linalg.cross(a, b), refuses="b"),
    Call("vector_norm", [(3, 4)], lambda xp, a: xp.linalg.vector_norm(a, axis=-1), length),
    Call("fft", [(2, 5)], lambda xp, a: xp.fft.fft(a, n=4), spectral),
    Call("rfft", [(2, 5)], lambda xp, a: xp.fft.rfft(a, n=6), spectral, refuses="c"),
]

# These need matrices of a special kind, or have results that are not unique.
TESTED_ELSEWHERE = [
    "cholesky",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]
TESTED_ELSEWHERE += [
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfftfreq",
    "rfftn",
]
