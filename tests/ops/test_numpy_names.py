"""The names that a program expects after `import numbagrad as np`, other than functions that give arrays."""

import collections
import importlib

import numpy as np
import pytest
from support import DTYPES, ROOT

import numbagrad as ng
from numbagrad import mxnet as mx


@pytest.fixture
def numpy_names(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("bench.numpy_names")


def test_what_counts_as_a_use(numpy_names):
    uses = numpy_names.uses_in(b"np.linalg.norm(np.ma.array(x.np.sum))  # np.sin\nnp.linalg.norm; np.ma")
    assert uses == {"linalg.norm": 2, "ma": 2}
    assert numpy_names.share_offered(uses) == 0.5


@pytest.mark.peers
def test_our_names_cover_most_uses_in_other_packages(numpy_names):
    for package in numpy_names.PACKAGES:
        pytest.importorskip(package)
    assert numpy_names.share_offered(sum(numpy_names.uses_by_file(), collections.Counter())) >= 0.95


@pytest.mark.parametrize("data", [2.5, "text", [], [[1, 2]], np.ones((2, 0, 3)), np.int8(1), None], ids=repr)
def test_questions_about_other_things_than_our_arrays(data):
    for name in ("shape", "ndim", "size", "isscalar", "iterable"):
        assert getattr(ng, name)(data) == getattr(np, name)(data)


def test_questions_about_arrays_read_no_values():
    def answers(x, rate):
        assert (ng.shape([x, x]), ng.ndim(x), ng.size(x), ng.size(x, -1), ng.shape(rate)) == ((2, 2, 3), 2, 6, 3, ())
        assert [ng.isscalar(each) for each in (x, x[0, 0], rate)] == [False, True, True]
        assert [ng.iterable(each) for each in (x, x[0, 0])] == [True, False]
        return x

    ng.jit(answers, strict=True)(ng.asarray(np.ones((2, 3))), 0.5)


def test_shared_memory():
    x = ng.asarray(data := np.arange(6))
    pairs = [(x, data), (x[::2], x[1::2]), (x[:3], x[3:]), (x, [1])]
    assert [ng.shares_memory(*pair) for pair in pairs] == [True, False, False, False]
    assert [ng.may_share_memory(*pair) for pair in pairs] == [True, True, False, False]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_kinds_of_dtypes(dtype):
    like = np.float16 if dtype == ng.bfloat16 else dtype
    for kind in "generic number integer signedinteger unsignedinteger inexact floating complexfloating double".split():
        assert ng.issubdtype(dtype, getattr(ng, kind)) == np.issubdtype(like, getattr(np, kind))
    assert ng.issubdtype(dtype.type, ng.dtype(dtype.name))


def test_other_names_of_dtypes():
    names = "byte ubyte short ushort intc uintc int_ uint intp uintp long ulong longlong ulonglong half single double"
    for name in [*names.split(), "csingle", "cdouble"]:
        assert ng.array([1], getattr(ng, name)).dtype == np.dtype(name)
    assert ng.promote_types("int64", ng.half) == "float16"
    assert [ng.can_cast("int64", "float32", rule) for rule in (None, "safe", "same_kind")] == [True, False, True]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_limits_of_floats(dtype):
    for name in ("nmant", "precision", "resolution", "smallest_subnormal"):
        assert getattr(ng.finfo(dtype), name) == getattr(np.finfo(dtype), name)


def test_errstate_governs_numpy_and_promises_no_traps():
    with ng.errstate(divide="ignore"):
        assert np.ones(()) / 0 == ng.inf
        ng.seterr(**ng.seterr(all="ignore"))
        assert ng.geterr()["over"] == "warn"
    for setter in (ng.errstate, ng.seterr):
        with pytest.raises(NotImplementedError, match="detect_nan"):
            setter(invalid="raise")


def test_print_options_apply_to_our_arrays():
    with ng.printoptions(precision=2):
        assert str(x := ng.asarray(np.array([ng.euler_gamma]))) == ng.array2string(x) == "[0.58]"


@pytest.mark.parametrize("name", ["assert_equal", "assert_almost_equal", "assert_allclose", "assert_array_equal"])
def test_assertions(name):
    x, y, assertion = ng.array([1.0, ng.nan]), ng.array([2.0, ng.nan]), getattr(ng.testing, name)
    assertion(x, ng.array([1.0, ng.nan]))
    with pytest.raises(AssertionError):
        assertion(x, y)


def test_numpys_other_modules():
    assert ng.testing.assert_raises is np.testing.assert_raises
    assert ng.typing.ArrayLike is np.typing.ArrayLike
    with pytest.raises(ng.exceptions.AxisError):
        ng.flip(ng.array([1]), 1)


def test_mxnets_arrays_do_not_gain_numpys_members():
    for x in (mx.nd.array([2, 1]), mx.np.array([2, 1])):
        assert not any(hasattr(x, name) for name in ("fill", "flags", "flat", "put", "tobytes", "view"))
        assert (x.sort().tolist(), x.tolist()) == ([1, 2], [2, 1])
