"""How operators are declared: their names, and the checks that they share."""

import numpy as np
import pytest
from support import assert_same, run_python

import numbagrad as ng
from numbagrad.ops.declaring.axes import per_axis
from numbagrad.ops.declaring.elementwise import elementwise, pointwise
from numbagrad.ops.declaring.rules import promoted


def test_no_two_library_operators_have_one_name():
    names = run_python("""
        import importlib, pkgutil, re
        import numbagrad
        from numbagrad.core.operators import BaseOperator

        for module in pkgutil.walk_packages(numbagrad.__path__, "numbagrad."):
            needs_more = module.name.endswith("cuda.compiler") or re.search(r"bridges.*(torch|jax)", module.name)
            if not (needs_more or module.name.endswith("__main__")):
                importlib.import_module(module.name)
        print(*BaseOperator.by_name, sep="\\n")
    """).splitlines()
    assert {"add", "conv", "cholesky"} <= set(names)
    assert [name for name in names if "#" in name] == []


def test_an_operator_that_repeats_a_name_is_not_taken_for_the_library_s():
    @pointwise(promoted, lambda g: 2 * g)
    def exp(x):
        return x + x

    assert exp.operator.name != ng.exp.operator.name
    assert exp.operator.label == "exp"
    with ng.autocast("float16"):
        assert ng.exp(ng.ones(2, "float16")).dtype == np.float32
        assert_same(exp(ng.ones(2, "float16")), np.full(2, 2, "float16"), ulps=0)


def test_pointwise_keeps_its_earlier_name():
    assert elementwise is pointwise is not ng.elementwise


@pytest.mark.parametrize(
    ("setting", "default", "want"),
    [
        (3, None, (3, 3)),
        (np.int8(3), None, (3, 3)),
        ([1, 2], 5, (1, 2)),
        (np.array([1, 2]), None, (1, 2)),
        (None, 0, (0, 0)),
        ((), 1, (1, 1)),
    ],
)
def test_a_setting_per_axis(setting, default, want):
    got = per_axis(setting, 2, "conv", "stride", default=default)
    assert got == want
    assert {type(each) for each in got} == {int}


@pytest.mark.parametrize(
    ("setting", "error", "message"),
    [
        ((1, 2, 3), ValueError, "one per spatial axis, 2 in all"),
        ((), ValueError, "one per spatial axis"),
        ((1, 0), ValueError, "at least 1"),
        (1.5, TypeError, "an integer, got 1.5"),
        (None, TypeError, "an integer, got None"),
    ],
)
def test_a_bad_setting_per_axis(setting, error, message):
    with pytest.raises(error, match=f"conv: stride must be .*{message}"):
        per_axis(setting, 2, "conv", "stride", least=1)
