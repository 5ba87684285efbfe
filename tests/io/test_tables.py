"""`genfromtxt`."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support import assert_same

import numbagrad as ng
from numbagrad import mxnet as mx

NAN = np.nan


def table(text, dtype=None, **options):
    return ng.genfromtxt(io.StringIO(text), dtype, **{"delimiter": ",", **options})


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("\ufeff1.5,2\r\n,4\r\n", {}, [[1.5, 2], [NAN, 4]]),
        ("1,2\n#N/A,4\n5,#N/A # none\n# 7,8", {}, [[1, 2], [NAN, 4], [5, NAN]]),
        ("1\n#N/A\n3", {}, [1, NAN, 3]),
        ("#N/A 2 3\n4 #N/A 6", {"delimiter": None}, [[NAN, 2, 3], [4, NAN, 6]]),
        ("#N/A   2", {"delimiter": 4}, [NAN, 2]),
        ("#DIV/0!,2\n3,#VALUE!", {"loose": True}, [[NAN, 2], [3, NAN]]),
        ("#REF!,2", {"missing_values": "#REF!", "filling_values": 7}, [7, 2]),
        ('#NAME,AGE\n#NOTE! x\n#####\n#x,y\n#1,2\n# 5" wide\n3,4#five', {}, [3, 4]),
        ('"1.5", "2"\n"",4 # "a', {}, [[1.5, 2], [NAN, 4]]),
        ('"1"\n""\n"3"', {}, [1, NAN, 3]),
        ('"Doe, ""J"" #1",1\n"two\n#3,4\n\nlines",2', {"usecols": 1}, [1, 2]),
        ('"a b"\t"1"  2', {"delimiter": None, "usecols": (1, 2)}, [1, 2]),
        ('"1" |  | "a | b" | 4', {"delimiter": " | ", "usecols": (0, 1, 3)}, [1, NAN, 4]),
        ('"1,5",2', {"converters": {0: lambda field: float(field.replace(",", "."))}}, [1.5, 2]),
        ("0,1\n1.5,2", {"converters": {0: lambda field: float(field) or 0}, "filling_values": 0}, [[0, 1], [1.5, 2]]),
        ("'1',2", {"quotechar": "'"}, [1, 2]),
        ('"a,1\n"b,2', {"quotechar": None, "usecols": 1}, [1, 2]),
        ('"a","b"\n1,2\n3,4', {"names": True}, [[1, 2], [3, 4]]),
        ("id,# rooms,price\n1,2,300\n4,5,600", {"names": True, "usecols": ("price",)}, [300, 600]),
        ("#N/A means missing\n1,2 #n/a before\n3,4 #TODO!", {}, [[1, 2], [3, 4]]),
        ('1,2\n"Source": x', {"skip_footer": 1}, [1, 2]),
        ("3.4028235e38,-inf", {}, [np.finfo("float32").max, -np.inf]),
    ],
)
def test_tables_as_people_save_them(text, options, expected):
    assert_same(table(text, **options), np.float32(expected), ulps=0)


@pytest.mark.parametrize(
    ("text", "dtype", "options", "expected"),
    [
        ("1.0,2e2,-3", "int16", {}, [1, 200, -3]),
        ("1,,#N/A", "int32", {"filling_values": -1}, [1, -1, -1]),
        ("1,x", "uint8", {"filling_values": 0, "loose": True}, [1, 0]),
        (f"{2**53 + 1},{-(2**63)},2.0,", "int64", {"filling_values": 2**63 - 1}, [2**53 + 1, -(2**63), 2, 2**63 - 1]),
        (f"{2**64 - 1},1.0", "uint64", {}, [2**64 - 1, 1]),
        ("ff,1", "int32", {"converters": {0: lambda field: int(field, 16)}}, [255, 1]),
        ("TRUE, false,1,0", "bool", {"loose": True}, [True, False, True, False]),
        ("1,NaN", "int32", {"missing_values": "NaN", "filling_values": 7}, [1, 7]),
        ("y,True", "bool", {"converters": {0: lambda field: field == "y"}}, [True, True]),
        ("true,b\nFalse,True", "bool", {"names": True, "usecols": ("b", "true")}, [True, False]),
        ("1+2j,3", "complex64", {}, [1 + 2j, 3]),
        ("1.5,3", "bfloat16", {}, [1.5, 3]),
    ],
)
def test_other_dtypes_are_exact(text, dtype, options, expected):
    found = table(text, dtype, **options)
    assert (found.tolist(), found.dtype) == (expected, dtype)


@pytest.mark.parametrize(
    ("row", "dtype", "cause"),
    [
        *[
            (f"{cell},1", None, "#")
            for cell in ("#DIV/0!", "#NAME?", "#WERT!", "#¡REF!", "#NV", "####", "#\u041d/\u0414")
        ],
        *[(cell, None, "1 columns") for cell in ("#WERT!", "#FIELD!", "#NOM?")],
        *[(f"1,{cell}", None, "#") for cell in ("#NOMBRE!", "########")],
        ("1,#NUM!", None, "#NUM!"),
        ("1,-1.#IND", None, "IND"),
        ("1,abc", None, "abc"),
        ('"1,234",1', None, "1,234"),
        ('"1\n2",1', None, ""),
        ('1,"2', None, "stray quote"),
        ('"1"2,3', None, "stray quote"),
        ("1,2,3", None, "3 columns"),
        ("1e39,1", None, "too large for float32"),
        ("70000,1", "float16", "too large for float16"),
        *[(row, dtype, "filling_values") for row in (",1", "#N/A,1", "nan,1") for dtype in ("int32", "int64", "bool")],
        *[("1.5,1", dtype, r"1\.5") for dtype in ("int8", "int32", "uint64", "bool")],
        ("256,1", "uint8", "256"),
        ("-1,1", "uint64", "-1"),
        ("2,1", "bool", "2"),
        ("inf,1", "int64", "inf"),
        (f"{2**63},1", "int64", "too large"),
        (f"{2**53 + 1}.5,1", "int64", "exactly"),
    ],
)
def test_a_refusal_gives_the_line(row, dtype, cause):
    text = f"title\n# comment\n\n1,0\n\n0,1\n1,1\n{row}\n1,1\nx,1\ntotal"
    with pytest.raises(ValueError, match=f"line 8\\b.*{cause}"):
        table(text, dtype, skip_header=1, skip_footer=1)


def test_a_mask_is_not_dropped():
    with pytest.raises(TypeError, match="filling_values"):
        table("1,-999", missing_values="-999", usemask=True)


def test_loose_does_not_make_integers_up():
    for text in ("x,1", "1.5,1"):
        with pytest.raises(ValueError, match="line 1"):
            table(text, "int32", loose=True)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a\nb\n1,2\n\n3,4 # c\nsum\n", {"skip_header": 2, "skip_footer": 1}),
        ("% a\n1,2 % b\n3,4", {"comments": "%"}),
        ("// a\n1,2", {"comments": "//"}),
        ("#a,1\n#b,2", {"comments": None, "usecols": -1}),
        ("1,NA,\n4,?,6", {"missing_values": {1: ["NA", "?"]}, "filling_values": {1: 8, 2: 9}, "usecols": (2, 1)}),
        ("1,x\n2,3", {"loose": True}),
        ("1,5%\n2,7%", {"converters": {1: lambda field: float(field.strip("%")) / 100}}),
        ("1,5%", {"converters": {1: lambda field: float(field.strip(b"%"))}, "encoding": "bytes"}),
        ("1,2\n#\n3,4\nx", {"max_rows": 2, "unpack": True}),
        ("1,2", {"ndmin": 2, "autostrip": True}),
        ("# a,b,c\n1,2,3\n4,5,6\n7,8,9", {"names": True, "usecols": ("c", "a"), "unpack": True, "max_rows": 2}),
        (" 1 \t2\n\t\n3 4", {"delimiter": None}),
        ("\t2\t\n4\t5\t6", {"delimiter": "\t"}),
        ("1::2", {"delimiter": b"::"}),
        (" 1 2\n    \n34 5", {"delimiter": 2}),
        ("123\n4 6", {"delimiter": np.array([1, 2])}),
    ],
)
def test_numpys_options(text, options):
    assert_same(
        table(text, "float64", **options),
        np.array(np.genfromtxt(io.StringIO(text), **{"delimiter": ",", **options})),
        ulps=0,
    )


def test_lines_that_are_left_out_are_reported():
    with pytest.warns(UserWarning, match="Line #4 "):
        assert table("#\n\n1,2\n3\n4,5\n6,7", invalid_raise=False, max_rows=2).tolist() == [[1, 2], [4, 5]]
    with pytest.warns(UserWarning, match="Empty"):
        assert table("# nothing\n").shape == (0,)


def test_empty_cells_around_a_table_are_reported():
    with pytest.warns(UserWarning, match="line 2 has only delimiters"):
        assert_same(table("1,2\n,\n"), np.float32([[1, 2], [NAN, NAN]]))
    with pytest.warns(UserWarning, match="every line ends with a delimiter"):
        assert_same(table("1,\n2,\n"), np.float32([[1, NAN], [2, NAN]]))
    assert table("1,\n2,\n,", usecols=0, skip_footer=1).tolist() == [1, 2]


def test_every_kind_of_source(tmp_path):
    contents = "\ufeff1 2\r\n3 4\r\n".encode()
    (tmp_path / "a").write_bytes(contents), (tmp_path / "b.gz").write_bytes(gzip.compress(contents))
    for source in (
        tmp_path / "a",
        str(tmp_path / "b.gz"),
        io.BytesIO(contents),
        ["1 2", "3 4"],
        iter([b"1 2", b"3 4"]),
    ):
        assert ng.genfromtxt(source).tolist() == [[1, 2], [3, 4]]
    file = io.StringIO("1\n2\n3\n4")
    assert [ng.genfromtxt(file, max_rows=2).tolist() for _ in range(2)] == [[1, 2], [3, 4]]
    (tmp_path / "a").write_bytes("1 2".encode("utf-16")), (tmp_path / "b.gz").write_bytes(gzip.compress(contents)[:-9])
    assert ng.genfromtxt(tmp_path / "a", encoding="utf-16").tolist() == [1, 2]
    for name, cause in [("a", "utf-8"), ("b.gz", "ended")]:
        with pytest.raises(ValueError, match=f"{name}'.*{cause}"):
            ng.genfromtxt(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        ng.genfromtxt(tmp_path / "missing")


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.text('a,;"# \n'), st.integers(-(2**63), 2**63 - 1)), min_size=1), st.sampled_from(",;\t"))
def test_what_csv_writes(rows, delimiter):
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    assert table(file.getvalue(), "int64", delimiter=delimiter, usecols=1, ndmin=1).tolist() == [n for _, n in rows]


def test_mxnets_takes_numpys_arguments_and_defaults():
    found = mx.np.genfromtxt(["a,b", '#N/A,"2"'], delimiter=",")
    np.testing.assert_array_equal(found.asnumpy(), [[NAN, NAN], [NAN, 2]])
    assert mx.np.genfromtxt(["1;2 %"], "int8", "%", ";").dtype == "int8"
    assert mx.np.genfromtxt(["1 2"], dtype=None).tolist() == [1, 2]
    with pytest.raises(ValueError, match="line 1"):
        mx.np.genfromtxt(["1,,3"], dtype="int32", delimiter=",")
