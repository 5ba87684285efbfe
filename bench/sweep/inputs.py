"""The kinds of operand that operators take. Each is a function of the rows and columns that were drawn."""

import numpy as np

from bench.operands import Operand, call, distinct, integers, matrix, uniform


def case(function_of, kinds, **settings):
    def drawn(draw):
        shape = matrix(draw, draw.size(100_000, 400_000), (200, 1000))
        operands = [kind(*shape) for kind in kinds]
        made = call(lambda library: function_of(library, shape), *operands, **settings)
        return made if operands else made._replace(drawn=str(Operand(shape)))

    return drawn


def table(dtype="float32", values=None):
    return lambda m, n: Operand((m, n), dtype, values)


def vector(dtype="float32", values=None):
    return lambda m, n: Operand((m * n,), dtype, values)


def shaped(shape_of):
    return lambda m, n: Operand(shape_of(m, n))


def square(values=None):
    """In float64, in which NumPy factorizes whatever it is given."""
    return lambda m, n: Operand((100 + n // 5,) * 2, "float64", values)


def places(m, n):
    """Of rows."""
    return Operand((m,), "int64", integers(0, m))


def places_in_rows(m, n):
    return Operand((m, n), "int64", integers(0, n))


def classes(m, n):
    return Operand((m,), "int64", integers(0, n))


def _positive_definite(random, shape):
    x = random.standard_normal(shape)
    return x @ x.T / len(x) + np.eye(len(x))


def _with_nans(random, shape):
    return np.where(random.random(shape) < 0.05, np.nan, random.uniform(0.99, 1.01, shape))


def _rising(random, shape):
    return np.linspace(-4, 4, *shape)


REAL, COMPLEX, MASK = table(), table("complex64"), table("bool")
POSITIVE, WITHIN_ONE = table(values=uniform(1.25, 3.5)), table(values=uniform(-0.9, 0.9))
NEAR_ONE, WITH_NANS = table(values=uniform(0.99, 1.01)), table(values=_with_nans)
INTEGERS, SHIFTS = table("int64", integers(0, 1000)), table("int64", integers(0, 16))
DISTINCT = table(values=distinct)
VECTOR, LABELS = vector(), vector("int64", integers(0, 1000))
ROW, COLUMN = shaped(lambda m, n: (n,)), shaped(lambda m, n: (m,))
TRANSPOSE, POINTS = shaped(lambda m, n: (n, m)), shaped(lambda m, n: (m * n // 3, 3))
SQUARE, POSITIVE_DEFINITE = square(), square(_positive_definite)
IMAGES = shaped(lambda m, n: (8, 32, 20 + m // 100, 20 + n // 50))
FILTERS, PER_CHANNEL = shaped(lambda m, n: (32, 32, 3, 3)), shaped(lambda m, n: (32,))
HEADS = shaped(lambda m, n: (4, 8, 64 + n // 8, 64))


def knots(m, n):
    return Operand((n,), values=_rising)
