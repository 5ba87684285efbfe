"""NumPy's and Python's functions inside `differentiable`: Numba's values, and the derivatives of differences.

A sample is the source of a function's body, with `;` between its lines. Its arguments are the names of INPUTS that it
uses. One that starts with `!` runs by default, and the others nightly.
"""

import cmath
import math
import random
import re

import numba
import numpy as np
import pytest
from numba.typed import List
from support import generator

import numbagrad as ng
from numbagrad.base import trees
from numbagrad.user.compiler.library import registry


def spaced(name, *shape):
    """Apart from each other and from 0, also in size, so that no difference straddles a kink."""
    draws, count = generator("library", name), math.prod(shape)
    sizes = 0.31 + 1.7 * (draws.permutation(count) + draws.uniform(0, 0.3, count)) / count
    return (sizes * np.where(np.arange(count) % 3 == 1, -1, 1)).reshape(shape)


SHAPES = {
    "x": (6,),
    "y": (6,),
    "v": (3,),
    "w": (3,),
    "A": (3, 4),
    "B": (3, 4),
    "M": (3, 3),
    "N": (3, 3),
    "T": (2, 3, 4),
}
INPUTS = {name: spaced(name, *shape) for name, shape in SHAPES.items()} | {"p": np.array(0.73), "q": np.array(1.91)}

# Lines that come first in a sample that uses their name.
DERIVED = {
    "z": "z = x + 1j * y",
    "Z": "Z = A + 1j * B",
    "C": "C = M + 1j * N",
    "P": "P = M + 6 * np.eye(3)",  # positive definite, by either triangle
    "H": "H = M + 0.5j * N + 7 * np.eye(3)",
    "gaps": "gaps = A.copy(); gaps[0, 0] = np.nan; gaps[1, 2] = np.nan",
    "items": "items = [x[0], x[1], x[2], x[3], x[4]]",
    "typed": "typed = List([x[0], x[1], x[2], x[3], x[4]])",
    "knots": "knots = np.arange(6) - 2.6 + 0.1 * y",
    "np.random": "np.random.seed(1)",
    "random": "random.seed(1)",
}

LIBRARY = {
    "sum": """!np.sum(A, axis=0) | A.sum(1) | np.sum(T, -2) | A.T.sum(axis=1) | Z[:, ::2].sum(0) | x.sum(0)
        | T.sum(axis=(0, 2)) | np.sum(T.T, (-1, 1)) | A.sum((0, 1)) | np.sum(A, ()) | np.sum(p)
        | A.sum(dtype=np.complex128) | A.sum(0, np.complex128) | A[:0].sum(0) + x[0] | sum(items)""",
    "sum()": "sum(x, 1) | sum(typed, p) | sum((p, 2, q)) | sum([v, w], v)",
    "prod": "!x.prod() | np.prod(Z.T) | np.prod(x - np.array([x0, 0, 0, 0, 0, 0])) | np.prod(p) | x[:0].prod()",
    "nansum": "np.nansum(gaps) | np.nansum(gaps.T + 1j)",
    "nanprod": "np.nanprod(gaps)",
    "min": "np.min(A.T) | z.min() | np.min(p) | min(items)",
    "max": "!A.max() | np.amax(z) | max((p, 1, q))",
    "min()": "min(x) | min(typed) | min([(q, 1), (p, 2)])[0]",
    "max()": "max(x) | max(items)",
    "nanmin": "np.nanmin(gaps) | np.nanmin(gaps + 1j * B)",
    "nanmax": "np.nanmax(gaps) | np.nanmax(items)",
    "ptp": "np.ptp(A) | np.ptp(z) | np.ptp((p, q))",
    "mean": "A.mean() | np.mean(Z.T) | np.mean(p)",
    "var": "A.var() | np.var(z)",
    "std": "!np.std(A.T) | z.std()",
    "nanmean": "np.nanmean(gaps) | np.nanmean(gaps + 1j * B)",
    "nanvar": "np.nanvar(gaps) | np.nanvar(gaps + 1j * B, ddof=1)",
    "nanstd": "np.nanstd(gaps) | np.nanstd(gaps, None, None, None, 2)",
    "average": "np.average(A) | np.average(x, weights=y * y) | np.average(A.T, None, v * v) | np.average(items)",
    "bincount": """!np.bincount(np.array([3, 0, 3, 1, 0, 3]), x)
        | np.bincount(np.array([1, 1, 0]), weights=v, minlength=4)""",
    "cov": """np.cov(A) | np.cov(x) | np.cov(x, y) | np.cov(A, B, False) | np.cov(Z, bias=True) | np.cov(A, ddof=2)
        | np.cov(A, rowvar=False, ddof=0.0)""",
    "corrcoef": "np.corrcoef(A) | np.corrcoef(x, y) | np.corrcoef(Z, rowvar=False) | np.corrcoef(x)",
    "sort": "!np.sort(x) | np.sort(A.T) | np.sort(z) | np.sort(gaps)[:, :3]",
    "sort()": """c = A.copy(); c.sort(); c | c = x.copy(); c[::2].sort(kind='mergesort'); c
        | items.sort(); np.array(items) | typed.sort(reverse=True); np.asarray(typed)""",
    "sorted": """np.array(sorted(x)) | np.array(sorted(items, reverse=True))
        | np.array(sorted([(x[i], y[i]) for i in range(6)]))""",
    "median": "np.median(A) | np.median(v)",
    "nanmedian": "np.nanmedian(gaps) | np.nanmedian(gaps[1])",
    "cumsum": "!np.cumsum(A) | T.cumsum(1) | np.cumsum(A.T, axis=-1) | z.cumsum(0) | x.cumsum(dtype=np.complex128)",
    "cumprod": "A.T.cumprod() | np.cumprod(z) | np.cumprod(x - np.array([x0, 0, 0, 0, 0, 0]))",
    "nancumsum": "np.nancumsum(gaps)",
    "nancumprod": "np.nancumprod(gaps)",
    "diff": "np.diff(x) | np.diff(T, 2) | np.diff(z, n=0) | np.diff(v, 5).sum() + p",
    "ediff1d": "np.ediff1d(A) | np.ediff1d(x, p, v) | np.ediff1d(items, to_begin=(p, q))",
    "trapezoid": """np.trapezoid(x) | np.trapezoid(x, y) | np.trapezoid(z, dx=p) | np.trapezoid(A, B)
        | np.trapezoid(T, dx=p) | np.trapezoid(items) | np.trapezoid(A, dx=v)""",
    "unwrap": "np.unwrap(3 * x) | np.unwrap(3 * A, period=2 * q) | np.unwrap(3 * x, 5.0, -1)",
    "linspace": "np.linspace(p, q) | np.linspace(p, 1j * q, 4) | np.linspace(p, 3, num=1)",
    "logspace": "np.logspace(p, q, 4)",
    "arange": """np.arange(q) * p | np.arange(p, 4) | np.arange(p, 9, q) | np.arange(q, 0, -p, np.complex128)
        | np.arange(p, 4 + 3.5j, 1 + 0.1j * q)""",
    "interp": """!np.interp(1.7 * A, knots, x) | np.interp(p, knots, x) | np.interp(v, knots, z)
        | np.interp(v, [0, 1, 3], (p, q, p)) | np.interp(v, x[:1], y[:1])""",
    "sinc": "np.sinc(A.T) | np.sinc(z)",
    "angle": "np.angle(Z) | np.angle(z, True) | np.angle(p + 1j * q, deg=True) | np.angle(x) * x",
    "nan_to_num": """np.nan_to_num(gaps) | np.nan_to_num(gaps + 1j, nan=p) | np.nan_to_num(gaps[0, 0], True, p)
        | c = x.copy(); c[0] = np.inf; c[1] = -np.inf; np.nan_to_num(c, False, posinf=p, neginf=q); c""",
    "clip": """!np.clip(A, -p, q) | A.clip(p) | np.clip(A, None, p) | A.T.clip(v - 0.123, q) | np.clip(x, None, y / 3)
        | np.clip(x, y / 3 - 1, y / 3 + 1) | c = y.copy(); np.clip(x, -p, p, out=c); c""",
    "round": "c = y.copy(); np.round(x, 0, c[::-1]); c * x | c = y.copy(); np.round(p, 1, out=c); c",
    "log": "cmath.log(p + 1j * q, q - 1j)",
    "polar": "cmath.polar(p - 1j * q)",
    "frexp": "math.frexp(5 * q)[0]",
    "divmod": "divmod(q, p) | np.divmod(v, 0.3 * q)",
    "matmul": "A @ B.T | M @ v",
    "dot": "c = N.copy(); np.dot(A, B.T, c); c | c = w.copy(); np.dot(M, v, out=c); c",
    "vdot": "np.vdot(x, y) | np.vdot(z, z * z)",
    "outer": "np.outer(x, v) | np.outer(A.T, z) | np.outer(p, v) | c = M.copy(); np.outer(v, w, c); c",
    "kron": "np.kron(A, M) | np.kron(v, x) | np.kron(z, A) | np.kron(p, A) | np.kron(v, p)",
    "cross": "!np.cross(v, w) | np.cross(A.T, v) | np.cross(M, C) | np.cross((p, q, 1.0), w)",
    "trace": "np.trace(A) | np.trace(Z, 1) | np.trace(A, offset=-2)",
    "fill_diagonal": """c = A.copy(); np.fill_diagonal(c, p); c | c = A.copy(); np.fill_diagonal(c.T, (p, q)); c
        | c = T.copy().reshape(8, 3); np.fill_diagonal(c, x, wrap=True); c
        | c = T[:, :2, :2].copy(); np.fill_diagonal(c, v); c""",
    "convolve": """!np.convolve(x, v) | np.convolve(v, z, 'same') | np.convolve(x, y[:4], mode='same')
        | np.convolve(x, v, 'valid' if p > 0 else 'full')""",
    "correlate": "np.correlate(x, v) | np.correlate(v, z, 'full') | np.correlate(z[:4], z, mode='same')",
    "polynomial.polyval": "polyval(A, v) | polyval(p, z) | polyval(x, (p, q), False)",
    "linalg.norm": """!np.linalg.norm(x) | np.linalg.norm(Z.T) | np.linalg.norm(x, None) | np.linalg.norm(z, 1)
        | np.linalg.norm(x, 2) | np.linalg.norm(x, ord=3) | np.linalg.norm(x, 0) * p | np.linalg.norm(x, -np.inf)
        | np.linalg.norm(z, np.inf) | np.linalg.norm(x, q) | np.linalg.norm(x, 2.0 + (p - p0))
        | np.linalg.norm(x, 1.0 + (p - p0)) | np.linalg.norm(A, 1) | np.linalg.norm(Z, -1) | np.linalg.norm(A, np.inf)
        | np.linalg.norm(A, -np.inf) | np.linalg.norm(Z, 2) | np.linalg.norm(A, -2)""",
    "linalg.det": """np.linalg.det(M) | np.linalg.det(C) | np.linalg.det(M - M0 + np.arange(9.0).reshape(3, 3))
        | np.linalg.det(C - C0 + 1j) | np.linalg.det(M - M0)""",
    "linalg.slogdet": "!np.linalg.slogdet(M) | np.linalg.slogdet(C)",
    "linalg.inv": "np.linalg.inv(P) | np.linalg.inv(H.T)",
    "linalg.solve": "np.linalg.solve(P, v) | np.linalg.solve(H, Z)",
    "linalg.matrix_power": """np.linalg.matrix_power(M, 3) | np.linalg.matrix_power(C / 2, 6)
        | np.linalg.matrix_power(P / 6, -2) | np.linalg.matrix_power(M, 0) * p | np.linalg.matrix_power(M, 1)""",
    "linalg.cholesky": "np.linalg.cholesky(P) | np.linalg.cholesky(H)",
    "determined": "np.linalg.eigh(P)[0] | np.linalg.svd(Z, False)[1]",
    "linalg.eigvalsh": "np.linalg.eigvalsh(M) | np.linalg.eigvalsh(C)",
    "linalg.eigh": "np.linalg.eigh(M) | np.linalg.eigh(C)",
    "linalg.eigh[0]": "np.linalg.eigh(M - M0 + np.eye(3))[0].sum()",
    "linalg.svd[1]": "np.linalg.svd(A)[1]",
    "linalg.svd": """np.linalg.svd(P) | np.linalg.svd(A.T, False) | np.linalg.svd(Z, False)
        | np.linalg.svd(Z.T, full_matrices=False) | np.linalg.svd(Z.reshape(2, 6), False)""",
    "linalg.qr": "np.linalg.qr(A) | np.linalg.qr(A.T) | np.linalg.qr(Z) | np.linalg.qr(Z.T)",
    "linalg.pinv": """np.linalg.pinv(A) | np.linalg.pinv(Z.T) | np.linalg.pinv(np.outer(z, v), 1e-10)""",
    "linalg.lstsq": """np.linalg.lstsq(A.T, x[:4]) | np.linalg.lstsq(Z, C)
        | np.linalg.lstsq(np.outer(x, v), y, rcond=1e-10)[0]""",
    "array": """!np.array(items) | np.array([[p, q], [q, 1.0]]) | np.array([(p, 1), (q, 2)], np.complex128)
        | np.array(([p, q], [q, p]), dtype=np.float64)""",
    "asarray": "np.asarray(typed) | np.asarray(items, np.complex128)",
    "list()": "np.array(list(x)) | list(A)[1] | np.array(list((p, q))) | np.array(list(zip(x, y)))",
    "List()": "np.asarray(List(x))",
    "dict()": "dict([(1, p), (2, q)])[2]",
    "extend": """items.extend(items); np.array(items) | items.extend(v); np.array(items)
        | typed.extend((p, q)); np.asarray(typed)""",
    "iadd": "items += [p, q]; np.array(items)",
    "imul": "items *= 3; np.array(items) | items *= 0; items.append(p); np.array(items)",
    "remove": "items.remove(x[1]); np.array(items) | typed.remove(x[3]); np.asarray(typed)",
    "setitem": """items[::-3] = [p, q]; np.array(items) | typed[1:2] = List([p, q, p]); np.asarray(typed)
        | typed[:-1] = List([p]); np.asarray(typed) | items[1:4] = [p]; np.array(items)
        | items[3:1] = [p, q]; np.array(items) | items[1:3] = items; np.array(items)""",
    "random.normal": "!np.random.normal(p, q, 3) | np.random.normal(p) | np.random.normal(1, q, size=(2, 2))",
    "random.lognormal": "np.random.lognormal(p, q) | np.random.lognormal(p) | np.random.lognormal(p, q / 4, 3)",
    "random.uniform": "np.random.uniform(p, q) | np.random.uniform(0, q, (2, 2))",
    "random.exponential": "np.random.exponential(p) | np.random.exponential(p, 3)",
    "Generator.normal": "rng.normal(p, q) | rng.normal(scale=q, size=(2, 2))",
    "Generator.lognormal": "rng.lognormal(p, q) | rng.lognormal(sigma=p, size=3)",
    "Generator.uniform": "rng.uniform(p, q) | rng.uniform(high=q, size=3)",
    "Generator.exponential": "rng.exponential(p) | rng.exponential(p, 3)",
    "pyrandom.gauss": "random.gauss(p, q) * random.gauss(q, 1)",
    "pyrandom.normalvariate": "random.normalvariate(p, q)",
    "pyrandom.lognormvariate": "random.lognormvariate(p, q)",
    "pyrandom.uniform": "random.uniform(p, q)",
    "pyrandom.expovariate": "random.expovariate(p)",
}

# What the compiler differentiates itself.
BUILT_IN = {
    "making": """np.full(3, p) | np.full_like(A, p) | np.ones_like(x) * x + np.zeros(6) | c = x.copy(); c[1:].fill(p); c
        | A.astype(np.complex128) | A.T.flatten() | A.T.ravel() | np.ascontiguousarray(A.T) | np.asfortranarray(A)
        | np.array(((p, q), (q, p))) | np.asarray(p) | np.copy(A)""",
    "views": """A.reshape(2, 6) | T.transpose(1, 0, 2) | np.swapaxes(T, 0, 2) | np.moveaxis(T, 0, -1)
        | np.expand_dims(A, 1) | np.broadcast_to(v, (2, 3)) | np.flip(A) | np.flipud(A) | np.fliplr(A)
        | Z.real * Z.imag | np.conj(Z) | np.atleast_1d(x) | np.atleast_2d(x) | np.atleast_3d(A)""",
    "indexing": """A[1:, ::-2] | x[np.array([0, 0, 4])] | x[x > 0] | c = x.copy(); c[c < 0] = p; c
        | c = x.copy(); c[np.array([1, 1, 3])] = v; c | x[np.argsort(y)] | sum([e * e for e in A.flat])
        | sum([i[1] * e for i, e in np.ndenumerate(A)]) | sum([A[i] * i[0] for i in np.ndindex(A.shape)])""",
    "arithmetic": """np.where(x > 0, x, y * p) | A.T * v + np.sin(A.T) | c = y.copy(); np.multiply(x, c, c); c | Z.sum()
        | A @ B.T | np.dot(x, y) | np.dot(v, A) | C @ Z""",
    "lists": """items.insert(1, items.pop()); np.array(items) | del items[1]; items.reverse(); np.array(items[::2])
        | np.array(items.copy() + items * 2) | typed[0] = p; typed.append(q); np.asarray(typed)
        | items.clear(); items.append(p); items[0] | d = {1: p}; d[2] = q; d[1] * d[2]""",
    "joining": """!np.concatenate((A, B), 1) | np.stack((x, y), axis=1) | np.hstack((x, v)) | np.vstack((A, B))
        | np.dstack((A, B)) | np.column_stack((v, A)) | np.append(x, p) | np.append(A, B, axis=0)
        | np.insert(x, 2, p)""",
    "moving": """np.delete(x, 1) | np.repeat(x, 2) | np.roll(A, 2) | np.rot90(A) | np.take(A, np.array([1, 1]), axis=1)
        | np.take_along_axis(A, np.eye(3, 2, 0, np.int64), 1) | np.diag(A, 1) | np.diag(v) | np.diagflat(M, -1)
        | np.tril(A)
        | np.triu(A, 1) | np.resize(x, (3, 3)) | np.split(x, 2)[1] | np.array_split(x, 4)[1] | np.hsplit(A, 2)[0]
        | np.vsplit(A, 3)[2] | np.dsplit(T, 2)[1]""",
}

NAMESPACE = {
    **{"np": np, "math": math, "cmath": cmath, "random": random, "List": List, "__name__": __name__},
    **{"polyval": np.polynomial.polynomial.polyval, "x0": INPUTS["x"][0], "p0": float(INPUTS["p"])},
    **{"M0": INPUTS["M"], "C0": INPUTS["M"] + 1j * INPUTS["N"]},
}


def samples_in(text):
    return [" ".join(each.split()) for each in text.split("|")]


def function_of(sample):
    """With the names of its arguments. `rng` is the last."""

    def uses(name, source):
        return re.search(rf"(?<![\w.]){re.escape(name)}\b", source)

    source = "; ".join([*(lines for name, lines in DERIVED.items() if uses(name, sample)), sample])
    names, (*lines, result) = [name for name in (*INPUTS, "rng") if uses(name, source)], source.split("; ")
    namespace = dict(NAMESPACE)
    exec(f"def sample({', '.join(names)}): {'; '.join([*lines, f'return {result}'])}", namespace)
    return namespace["sample"], names


def with_generator(function, names):
    return (lambda *inputs: function(*inputs, np.random.default_rng(1))) if "rng" in names else function


def plainly(function, names):
    compiled = with_generator(numba.njit(function, error_model="numpy"), names)
    return lambda *inputs: compiled(*[each if each.ndim else float(each) for each in inputs])


def flattened(result, xp=np):
    """The real and imaginary parts of all that a function returned, in one vector."""
    leaves = [xp.asarray(each).astype("complex128").reshape(-1) for each in trees.flatten(result)[0]]
    return xp.concatenate([part for each in leaves for part in (xp.real(each), xp.imag(each))])


STEP = 1e-3
STENCILS = {1: np.array([-1, 9, -45, 0, 45, -9, 1]) / 60, 2: np.array([2, -27, 270, -490, 270, -27, 2]) / 180}


def difference(function, inputs, direction, order=1):
    """Central, and of the sixth order."""
    moved = [[np.asarray(x + k * STEP * d) for x, d in zip(inputs, direction, strict=True)] for k in range(-3, 4)]
    return STENCILS[order] @ np.array([function(*each) for each in moved]) / STEP**order


def assert_near(got, want, tolerance):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(1, np.abs(want).max()), equal_nan=False)


SAMPLES = [
    pytest.param(each.lstrip("!"), marks=() if each[0] == "!" else pytest.mark.nightly)
    for text in (*LIBRARY.values(), *BUILT_IN.values())
    for each in samples_in(text)
]


def test_every_entry_has_a_sample():
    assert {*registry.EQUIVALENTS, *registry.JVPS, *registry.VJPS} <= set(LIBRARY)


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.sampled(4)
def test_value_and_derivatives(sample):
    function, names = function_of(sample)
    plain, ours = plainly(function, names), with_generator(ng.differentiable(function), names)
    inputs, draws = [INPUTS[name] for name in names if name in INPUTS], generator("library", sample)
    direction = [np.asarray(draws.uniform(-1, 1, each.shape)) for each in inputs]

    value, want = ng.vjp(ours, *inputs)[0], plain(*inputs)
    assert [np.shape(x) for x in trees.flatten(value)[0]] == [np.shape(x) for x in trees.flatten(want)[0]]
    assert_near(flattened(value, ng).asnumpy(), flattened(want), 1e-14)

    tangent = ng.jvp(lambda *xs: flattened(ours(*xs), ng), inputs, direction)[1]
    assert_near(tangent.asnumpy(), difference(lambda *xs: flattened(plain(*xs)), inputs, direction), 1e-9)

    # The loss is not linear, so that the pullback of a linear function has a derivative too.
    weights = draws.uniform(-1, 1, flattened(want).size)

    def plain_loss(*xs):
        return ((flattened(plain(*xs)) + weights) ** 2).sum()

    gradient = ng.grad(lambda *xs: ((flattened(ours(*xs), ng) + weights) ** 2).sum(), tuple(range(len(inputs))))
    places = np.cumsum([each.size for each in inputs])
    units = [
        [part.reshape(x.shape) for part, x in zip(np.split(row, places[:-1]), inputs, strict=True)]
        for row in np.eye(places[-1])
    ]
    got = np.concatenate([each.asnumpy().ravel() for each in gradient(*inputs)])
    assert_near(got, [difference(plain_loss, inputs, unit) for unit in units], 1e-9)

    if sample not in WITHOUT_SECOND_DERIVATIVES:
        changes = ng.jvp(gradient, inputs, direction)[1]
        curvature = sum((change.asnumpy() * d).sum() for change, d in zip(changes, direction, strict=True))
        scale = max(1, plain_loss(*inputs))  # of the rounding errors in the differences
        assert_near(curvature / scale, difference(plain_loss, inputs, direction, 2) / scale, 1e-7)


# The second derivatives of eigenvalues go through the eigenvectors, which a repeated one leaves open.
WITHOUT_SECOND_DERIVATIVES = {"np.linalg.eigh(M - M0 + np.eye(3))[0].sum()"}


def gradient_of(sample, *inputs):
    function = ng.differentiable(function_of(sample)[0])
    return ng.grad(lambda *xs: function(*xs).sum())(*[np.array(each, float) for each in inputs]).asnumpy()


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("sample", "at", "want"),
    [
        ("x.max()", [1, 3, 3], [0, 1, 0]),
        ("A.T.min()", [[2, 1], [1, 2]], [[0, 1], [0, 0]]),
        ("x.max()", [1, np.nan, 3], [0, 1, 0]),
        ("max(x)", [1, np.nan, 3], [0, 0, 1]),
        ("np.nanmin(x)", [np.nan, 1, 1], [0, 1, 0]),
        ("np.clip(x, 0.0, 1.0)", [0, 1, 2], [1, 1, 0]),
        ("x.prod()", [0, 2, 3], [6, 0, 0]),
        ("x.prod()", [0, 0, 3], [0, 0, 0]),
        ("x.std()", [2, 2], [0, 0]),
        ("np.linalg.norm(x)", [0, 0], [0, 0]),
        ("np.linalg.norm(x, 3)", [0, 0], [0, 0]),
        ("np.linalg.norm(x)", [3e200, 4e200], [0.6, 0.8]),
        ("np.linalg.norm(x)", [3e-200, 4e-200], [0.6, 0.8]),
        ("np.interp(x, [0.0, 1.0, 2.0], [0.0, 1.0, 4.0])", [-1, 0, 1, 2], [0, 1, 3, 0]),
        ("np.linalg.det(M)", [[1, 0, 0], [0, 1e-200, 0], [0, 0, 1e-200]], [[0, 0, 0], [0, 1e-200, 0], [0, 0, 1e-200]]),
        ("np.linalg.eigh(M)[1][:, 2]", [[1, 0, 0], [0, 1, 0], [0, 0, 3]], [[0, 0, 0], [0, 0, 0], [0.5, 0.5, 0]]),
    ],
)
def test_ties_zeros_and_extremes(sample, at, want):
    np.testing.assert_allclose(gradient_of(sample, at), want, rtol=1e-12)


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("sample", "at"),
    [
        ("np.linalg.eigh(M)[1]", np.ones((3, 3))),
        ("np.linalg.svd(M)[0]", np.ones((3, 3))),
        ("np.linalg.svd(A)[2][3]", INPUTS["A"]),
        ("np.linalg.qr(M)[0]", np.ones((3, 3))),
        ("np.linalg.slogdet(M)[1]", np.ones((3, 3))),
        # Here a zero among the values meets the vectors that are not determined.
        ("e, V = np.linalg.eigh(M); V * np.log(e) @ V.T", np.eye(3)),
        ("e, V = np.linalg.eigh(M + 0j); (V * np.log(e) @ np.conj(V).T).real", np.eye(3)),
        ("U, s, V = np.linalg.svd(M); U * (s - 1) @ V", np.eye(3)),
        ("U, s, V = np.linalg.svd(A, False); U * s @ V", [[2, 0], [0, 0], [0, 0]]),
        ("Q, R = np.linalg.qr(A); Q.copy() @ R.copy()", [[2, 0], [0, 0], [0, 0]]),
    ],
)
def test_a_derivative_that_does_not_exist_is_nan(sample, at):
    assert np.isnan(gradient_of(sample, at)).any()


@pytest.mark.nightly
@pytest.mark.parametrize("values", ["np.linalg.eigvalsh(M)", "np.linalg.eigh(M)[0]", "np.linalg.svd(M)[1]"])
def test_repeated_values_have_first_derivatives_only(values):
    function = ng.differentiable(function_of(values)[0])

    def energy(x):
        return ((function(x) - 1) ** 2).sum()

    np.testing.assert_allclose(ng.grad(energy)(3 * np.eye(3)), 4 * np.eye(3), atol=1e-15)
    with pytest.raises(ValueError, match="no second derivatives"):
        ng.hessian(energy)(np.eye(3)).asnumpy()


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("sample", "error"),
    [
        ("x[:0].max()", ValueError),
        ("np.nanmax(x[:0])", ValueError),
        ("np.ptp(x[:0])", ValueError),
        ("A.sum(2)", np.exceptions.AxisError),
        ("T.sum((1, -2))", ValueError),
        ("A.cumsum(-3)", ValueError),
        ("np.diff(x, -1)", ValueError),
        ("np.average(x, weights=np.zeros(6))", ZeroDivisionError),
        ("np.bincount(np.arange(2), x)", ValueError),
        ("np.interp(x, x, x[1:])", ValueError),
        ("np.convolve(x, x[:0])", ValueError),
        ("np.cross(x, x)", ValueError),
        ("np.dot(A, A.T, np.empty((2, 2)))", ValueError),
        ("np.array([items, items[1:]])", ValueError),
        ("items.remove(9.0); items[0]", ValueError),
        ("items[::2] = items; items[0]", ValueError),
    ],
)
def test_numbas_errors(sample, error):
    function, names = function_of(sample)
    with pytest.raises(error):
        plainly(function, names)(*map(INPUTS.get, names))
    with pytest.raises(error):
        gradient_of(sample, *map(INPUTS.get, names))


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ("np.interp(A[0], [0, 2, 1, 3], A[1])", "rising order"),
        ("np.interp(A[0, 0], [3, 2, 1, 0], A[1])", "rising order"),
        ("np.median(gaps)", "use np.nanmedian"),
        ("sorted(gaps[0])[0]", "sort an array instead"),
        ("np.linalg.pinv(A, 0.99)", "cuts off more than rounding errors"),
    ],
)
def test_values_that_have_no_derivative_are_errors(sample, message):
    with pytest.raises(ValueError, match=message):
        gradient_of(sample, INPUTS["A"])
