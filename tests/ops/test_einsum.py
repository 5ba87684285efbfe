"""Einstein's notation and the other contractions, against NumPy."""

import numpy as np
import pytest
from support import assert_same, generator, sample

import numbagrad as ng
from numbagrad.ops.linalg import einstein

pytestmark = pytest.mark.every_device(share=0.1)
CASES = [
    ("ij,jk", [(2, 3), (3, 4)]),
    ("ba", [(2, 3)]),
    ("aB", [(2, 3)]),
    ("ii", [(3, 3)]),
    ("iii->i", [(3, 3, 3)]),
    ("ijij->ji", [(2, 3, 2, 3)]),
    ("i , j -> j i", [(2,), (3,)]),
    (",i->", [(), (3,)]),
    ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
    ("i...,i->...", [(3, 2, 2), (3,)]),
    ("a...b,b...->a...", [(2, 3), (3,)]),
    ("ij,jk->ik", [(2, 1), (3, 4)]),
    ("ij,jk->ik", [(2, 0), (0, 4)]),
    ("ij,ij->j", [(0, 3), (1, 3)]),
    ("bhqd,bhkd->bhqk", [(2, 2, 3, 4), (2, 2, 5, 4)]),
    ("i,ij,j,k->k", [(2,), (2, 3), (3,), (4,)]),
    ("ij,ij,ij->i", [(2, 3)] * 3),
    ("ab,cd,bc,da", [(2, 3), (4, 5), (3, 4), (5, 2)]),
]


@pytest.mark.parametrize(("subscripts", "shapes"), CASES, ids=[case[0] for case in CASES])
def test_values(subscripts, shapes):
    data = [sample(generator(subscripts, k), shape, "float64") for k, shape in enumerate(shapes)]
    assert_same(ng.einsum(subscripts, *data), np.einsum(subscripts, *data), ulps=16, scale=50)


@pytest.mark.nightly
@pytest.mark.parametrize(("subscripts", "shapes"), CASES, ids=[case[0] for case in CASES])
def test_gradients_and_exact_dtypes(subscripts, shapes):
    for dtype in ("bool", "int8", "complex128"):
        data = [sample(generator(subscripts, k), shape, dtype) for k, shape in enumerate(shapes)]
        assert_same(ng.einsum(subscripts, *data), np.einsum(subscripts, *data), ulps=16, scale=50)
    assert ng.gradcheck(lambda *arrays: ng.einsum(subscripts, *arrays), *data, order=2)


def test_a_chain_never_makes_a_large_product(monkeypatch):
    sizes, product = [], einstein._product

    def watch(*arguments):
        term = product(*arguments)
        sizes.append(term.array.size)
        return term

    monkeypatch.setattr(einstein, "_product", watch)
    ng.einsum("ij,kl,jk,l->i", *[np.ones((9, 9))] * 3, np.ones(9))
    assert sizes == [9, 9, 9]


def test_float16_is_rounded_once():
    large, small = np.full(2, 1024, "float16"), np.full(2, 1 / 1024, "float16")
    assert_same(ng.einsum("i,i,j->j", large, large, small), np.full(2, 2048, "float16"))


@pytest.mark.parametrize(
    "subscripts",
    [
        "ij",
        "ij,jk,k",
        "i,jk",
        "ijk,jk",
        "ij,jk->l",
        "ij,jk->ii",
        "ii,jk",
        "ij,kj",
        "...,jk->k",
        "i.,jk",
        "i1,jk",
        "ij,jk->->",
        "......,jk",
    ],
)
def test_bad_subscripts(subscripts):
    with pytest.raises(ValueError, match="einsum"):
        ng.einsum(subscripts, np.ones((2, 3)), np.ones((3, 4)))


@pytest.mark.parametrize("offset", [-5, -2, 0, 1, 4])
@pytest.mark.cpu_only
def test_a_diagonal_is_a_read_only_view(offset):
    data = np.arange(12.0).reshape(3, 4)[::-1]
    got = ng.diagonal(data, offset)
    assert_same(got, np.diagonal(data, offset))
    assert np.shares_memory(np.asarray(got), data) == bool(got.size)
    assert not np.asarray(got).flags.writeable
    assert_same(ng.grad(lambda x: ng.trace(x, offset))(ng.asarray(data)), np.eye(3, 4, offset))


def test_scalars_vectors_and_counts_of_axes():
    a, v = np.arange(6.0).reshape(2, 3), np.arange(3.0)
    for name, arguments in [
        ("dot", (a, 2)),
        ("dot", (v, v)),
        ("dot", (a, v)),
        ("inner", (3, v)),
        ("diag", (a, 1)),
        ("diag", (v[:0], 2)),
        ("tensordot", (a, a)),
        ("tensordot", (a, v, 0)),
        ("tensordot", (a, v, (1, 0))),
    ]:
        assert_same(getattr(ng, name)(*arguments), getattr(np, name)(*arguments))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("dot", [(2, 3), (2, 3)]),
        ("inner", [(2,), (1,)]),
        ("vecdot", [(2,), (1,)]),
        ("vecdot", [(), ()]),
        ("tensordot", [(2, 3), (3, 2)]),
        ("tensordot", [(2,), (2,)]),
        ("trace", [(2,)]),
        ("diagonal", [(2,)]),
        ("diag", [(2, 2, 2)]),
    ],
)
def test_bad_shapes(name, shapes):
    with pytest.raises(ValueError, match=name):
        getattr(ng, name)(*map(np.ones, shapes))
