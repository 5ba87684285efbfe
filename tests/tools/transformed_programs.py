"""Random nests of loops, branches, `vmap` and writes, which run in numbagrad, in NumPy and in JAX.

A program maps a vector `x` and a matrix `w` to a vector. It is holomorphic, and branches on real parts, so that NumPy
gives its exact derivatives by a complex step.
"""

import functools
import operator

import numpy as np

import numbagrad as ng


class Plain:
    """NumPy, with Python's own loops and branches."""

    xp = np
    jit = checkpoint = staticmethod(lambda f: f)

    def scan(self, f, carry, xs, reverse=False):
        ys = {}
        for k in range(len(xs))[:: -1 if reverse else 1]:
            carry, ys[k] = f(carry, xs[k])
        return carry, np.stack([ys[k] for k in range(len(xs))])

    def fori_loop(self, lower, upper, f, value):
        return functools.reduce(lambda value, i: f(i, value), range(int(lower), int(upper)), value)

    def while_loop(self, holds, f, value):
        while holds(value):
            value = f(value)
        return value

    def cond(self, holds, then, otherwise, *operands):
        return (then if holds else otherwise)(*operands)

    def vmap(self, f, in_axes):
        def mapped(*arguments):
            pairs = [
                (x if axis is None else np.moveaxis(x, axis, 0), axis)
                for x, axis in zip(arguments, in_axes, strict=True)
            ]
            size = next(len(x) for x, axis in pairs if axis is not None)
            return np.stack([f(*[x if axis is None else x[k] for x, axis in pairs]) for k in range(size)])

        return mapped

    def copy(self, x):
        return x.astype(complex)

    def written(self, x, view, key, update, value):
        """`x`, after an update of `view(x)[key]`."""
        part = view(x)
        part[key] = value if update is None else update(part[key], value)
        return x


class Ours(Plain):
    xp = ng
    scan, fori_loop, while_loop, cond, vmap, jit, checkpoint, grad, jvp, copy = map(
        staticmethod,
        (ng.scan, ng.fori_loop, ng.while_loop, ng.cond, ng.vmap, ng.jit, ng.checkpoint, ng.grad, ng.jvp, ng.copy),
    )


class Jax:
    def __init__(self):
        import jax

        self.xp, self.scan, self.cond, self.copy = jax.numpy, jax.lax.scan, jax.lax.cond, lambda x: x
        self.vmap, self.jit, self.checkpoint, self.grad, self.jvp = jax.vmap, jax.jit, jax.checkpoint, jax.grad, jax.jvp

    def while_loop(self, holds, f, value):
        """With a bound, as JAX's own has no reverse mode."""
        return self.scan(
            lambda value, _: (self.cond(holds(value), f, lambda same: same, value), None), value, length=4
        )[0]

    def fori_loop(self, lower, upper, f, value):
        return self.while_loop(lambda pair: pair[0] < upper, lambda pair: (pair[0] + 1, f(*pair)), (lower, value))[1]

    def written(self, x, view, key, update, value):
        places = view(self.xp.arange(x.size).reshape(x.shape))[key]
        new = value if update is None else update(x.ravel()[places], value)
        return x.ravel().at[places].set(new).reshape(x.shape)


VIEWS = [lambda a: a, lambda a: a.T, lambda a: a[::-1], lambda a: a[:, ::-1].T, lambda a: a[1:]]
KEYS = [0, -1, slice(None), slice(0, 1), (slice(None), 1), (1, 0), (..., slice(None, None, 2)), np.array([1, 0])]


def program(random, depth, with_derivatives=False):
    """A function of a library, `x` and `w`."""

    def pick(options):
        return options[random.integers(len(options))]

    def inner():
        return program(random, depth - 1, with_derivatives)

    a, flag, threshold = random.uniform(0.3, 1.2), bool(random.integers(2)), random.uniform(-0.3, 0.3)
    if depth == 0:
        writes = [(pick(VIEWS), pick(KEYS), pick([None, operator.iadd, operator.imul])) for _ in range(3)]

        def writing(lib, x, w):
            y = lib.copy(w * x if flag else lib.xp.zeros_like(w))
            total = 0
            for k, (view, key, update) in enumerate(writes):
                y = lib.written(y, view, key, update, x[k] * a + lib.xp.sin(y[1, k]))
                total = total + (y * y)[k]
            return lib.xp.tanh(0.3 * total + y[-1])

        return pick(
            [
                lambda lib, x, w: lib.xp.tanh(w @ x) + a * x,
                lambda lib, x, w: lib.xp.sin(x @ w * a),
                lambda lib, x, w: x * lib.xp.cos(w[0] + x[::-1]),
                lambda lib, x, w: lib.xp.sin(x + (w * w).sum(0)) / (2 + x * x).mean(),
                lambda lib, x, w: lib.xp.tanh(w[lib.xp.argmax(x.real)] + lib.xp.cumsum(x)),
                writing,
                writing,
            ]
        )
    f, g = inner(), inner()

    def scan(lib, x, w):
        def step(carry, row):
            carry = f(lib, carry + a * row, w)
            return carry, carry * row

        last, rows = lib.scan(step, x, w[:3], reverse=flag)
        return g(lib, last if a < 0.6 else rows[1] if a < 0.9 else last + rows.mean(0), w)

    def steps(lib, x):
        return 1 + lib.xp.sum(x[:2].real > threshold)

    def fori_loop(lib, x, w):
        return lib.fori_loop(0, steps(lib, x) if flag else 2, lambda i, value: f(lib, value + w[i], w), x)

    def while_loop(lib, x, w):
        limit = steps(lib, x) - flag
        return lib.while_loop(lambda pair: pair[0] < limit, lambda pair: (pair[0] + 1, f(lib, pair[1], w)), (0, x))[1]

    def cond(lib, x, w):
        holds = (x[0] if flag else w[0, 0]).real > threshold
        return lib.cond(holds, lambda x: f(lib, x, w), lambda x: g(lib, x, w * a) if a > 0.6 else x, x)

    def vmap(lib, x, w):
        if flag:
            return lib.vmap(lambda row, w: f(lib, row + x, w), (1, None))(w, w).mean(0)
        return lib.vmap(lambda x, w: f(lib, x, w), (None, 0))(x, lib.xp.stack([w, w.T * a])).sum(0) / 2

    def grad(lib, x, w):
        return lib.xp.tanh(lib.grad(lambda x: (f(lib, x, w) * w[0]).sum())(x))

    def jvp(lib, x, w):
        return lib.xp.tanh(lib.jvp(lambda w: f(lib, x, w), (w,), (w.T,))[1])

    return pick(
        [
            *[scan, vmap, cond] * 2,
            fori_loop,
            while_loop,
            lambda lib, x, w: g(lib, f(lib, x, w), w),
            lambda lib, x, w: lib.jit(lambda x: f(lib, x, w))(x),
            lambda lib, x, w: lib.checkpoint(lambda x, w: f(lib, x, w))(x, w),
            *[grad, jvp] * 2 * with_derivatives,
        ]
    )


def sample(random):
    """`x`, `w`, and a direction for each."""
    size = int(random.integers(3, 6))
    return [random.uniform(-1, 1, shape) for shape in [size, (size, size)] * 2]
