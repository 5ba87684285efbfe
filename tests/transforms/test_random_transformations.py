"""Random nests of transformations and writes, against NumPy's complex step and against JAX."""

import functools
import warnings

import numpy as np
import pytest
from support import generator
from transformed_programs import Jax, Ours, Plain, program, sample

import numbagrad as ng


def seeds(quick, nightly, telling):
    """The `telling` ones have found faults, and always run."""
    slow = [seed for seed in range(quick, nightly) if seed not in telling]
    return pytest.mark.parametrize(
        "seed", [*range(quick), *telling, *(pytest.param(seed, marks=pytest.mark.nightly) for seed in slow)]
    )


def assert_near(got, want, tolerance=1e-9):
    for x, y in zip(ng.tree.leaves(got), ng.tree.leaves(want), strict=True):
        np.testing.assert_allclose(x.asnumpy(), y, rtol=tolerance, atol=tolerance)


def complex_step(f, x, w, dx, dw):
    return f(x + 1e-30j * dx, w + 1e-30j * dw).imag * 1e30


def gradients_by_complex_step(f, x, w):
    basis = np.eye(x.size + w.size)
    flat = np.array([complex_step(f, x, w, e[: x.size], e[x.size :].reshape(w.shape)) for e in basis])
    return flat[: x.size], flat[x.size :].reshape(w.shape)


@pytest.mark.every_device(share=0.04)
@seeds(8, 600, (187, 275))
def test_against_numpy(seed):
    random = generator("transformations", seed)
    described, (x, w, dx, dw) = program(random, 1 + seed % 3), sample(random)
    ours, plain = functools.partial(described, Ours()), functools.partial(described, Plain())
    prepare = ng.jit(strict=True) if seed % 2 else lambda f: f
    given = [ng.array(each) for each in (x, w, dx, dw)]

    def loss(f):
        return lambda x, w: (f(x, w) * dx).sum()

    def gradients(x, w):
        return gradients_by_complex_step(loss(plain), x, w)

    assert_near(prepare(ours)(*given[:2]), plain(x, w).real)
    gradient = ng.grad(loss(prepare(ours) if seed % 4 == 1 else ours), (0, 1))
    assert_near((gradient if seed % 4 == 1 else prepare(gradient))(*given[:2]), gradients(x, w))
    assert_near(prepare(lambda *a: ng.jvp(ours, a[:2], a[2:])[1])(*given), complex_step(plain, x, w, dx, dw))
    if seed % 5 < 2:
        ahead, behind = (gradients(x + step * dx, w + step * dw) for step in (1e-6, -1e-6))
        want = [(a - b) / 2e-6 for a, b in zip(ahead, behind, strict=True)]
        found = ng.jvp(gradient, given[:2], given[2:])[1] if seed % 5 else ng.vjp(gradient, *given[:2])[1](given[2:])
        assert_near(found, want, 1e-5)
    else:
        found = prepare(ng.vmap(gradient, (0, None)))(ng.stack(given[::2]), given[1])
        assert_near(found, [np.stack(pair) for pair in zip(gradients(x, w), gradients(dx, w), strict=True)])
    assert_near(given, [x, w, dx, dw], 0)


@pytest.mark.peers
@pytest.mark.parametrize("seed", range(100))
def test_against_jax(seed):
    import jax

    random = generator("transformations with derivatives", seed)
    described, (x, w, dx, _) = program(random, 2, with_derivatives=True), sample(random)
    outer = [
        lambda lib, f: lambda x, w: lib.jacfwd(f, (0, 1))(x, w),
        lambda lib, f: lambda x, w: lib.jacrev(f, (0, 1))(x, w),
        lambda lib, f: lambda x, w: lib.vmap(lib.grad(lambda x, w: f(x, w) @ dx, 1), (0, None))(w, w),
        lambda lib, f: lambda x, w: lib.grad(lambda w: (lib.vmap(f, (1, None), 1)(w, w) * w).sum())(w),
        lambda lib, f: lambda x, w: lib.hessian(lambda x: f(x, w) @ dx)(x),
    ][seed % 5]
    with warnings.catch_warnings(), jax.enable_x64(True):
        warnings.simplefilter("ignore")
        want = jax.jit(outer(jax, functools.partial(described, Jax())))(x, w)
    ours = outer(ng, functools.partial(described, Ours()))
    assert_near((ng.jit(ours, strict=True) if seed % 2 else ours)(ng.array(x), ng.array(w)), want)
