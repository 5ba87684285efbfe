"""Which format a file's name selects, and what MXNet 2.0 adds to NumPy's ZIP files."""

import io
import zipfile

import numpy as np
import pytest
from mxnet_bytes import RECORDS, ZIP_MEMBERS, archive, container, sparse_members
from safetensors.numpy import load_file

import numbagrad as ng
from numbagrad import mxnet as mx

MATRIX = [[0, 0], [5, 6]]


def test_sparse_and_bfloat16_members(tmp_path):
    empty = sparse_members("none", "row_sparse", (2, 2), np.zeros((0, 2)), indices=[])
    (tmp_path / "file").write_bytes(archive(ZIP_MEMBERS | empty))
    assert {name: (x.dtype.name, x.tolist()) for name, x in ng.load(tmp_path / "file").items()} == {
        "half": ("bfloat16", MATRIX),
        "a/csr": ("float32", MATRIX),
        "rows": ("float32", MATRIX),
        "none": ("float32", [[0, 0], [0, 0]]),
    }


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (sparse_members("x", "row_sparse", (2, 2), [[5, 6]], indices=[2]), "out of range"),
        (sparse_members("x", "row_sparse", (2, 2), [[5]], indices=[1]), "has values of shape"),
        (sparse_members("x", "row_sparse", (1 << 40, 2), [[5, 6]], indices=[1]), "GiB when dense"),
        (sparse_members("x", "csr", (2, 2), [5], indptr=[0, 0, 2], indices=[1]), "do not add up"),
        ({"x.npy": ZIP_MEMBERS["half.npy"][:-1]}, "truncated"),
    ],
)
def test_members_that_lie(tmp_path, members, message):
    (tmp_path / "file").write_bytes(archive(members))
    with pytest.raises(mx.MXNetError, match=message):
        mx.nd.load(tmp_path / "file")


def test_dense_arrays_may_have_the_names_of_sparse_parts(tmp_path):
    names = ["data", "indices", "shape", "format"]
    np.savez(tmp_path / "file.npz", **dict.fromkeys(names, np.arange(2)))
    assert list(ng.load(tmp_path / "file.npz")) == names


def test_bfloat16_is_written_as_mxnet_does(tmp_path):
    mx.npx.savez(tmp_path / "file", half=ng.array(MATRIX, "bfloat16"))
    with zipfile.ZipFile(io.BytesIO((tmp_path / "file").read_bytes())) as file:
        assert file.read("half.npy") == ZIP_MEMBERS["half.npy"]


@pytest.mark.parametrize(
    "save",
    [
        lambda path, layer: layer.save_parameters(path),
        lambda path, layer: layer.collect_params().save(path, layer.prefix),
        lambda path, layer: mx.nd.save(path, {"weight": layer.weight.data()}),
        lambda path, layer: mx.npx.savez(path, weight=layer.weight.data()),
    ],
)
def test_the_suffix_selects_safetensors(tmp_path, save):
    layer, path = mx.gluon.nn.Dense(2, use_bias=False, in_units=2), str(tmp_path / "x.safetensors")
    layer.initialize(mx.init.Constant(mx.nd.array(MATRIX)))
    save(path, layer)
    assert {name: x.tolist() for name, x in load_file(path).items()} == {"weight": MATRIX}
    (other := mx.gluon.nn.Dense(2, use_bias=False)).load_parameters(path)
    assert other.weight.data().asnumpy().tolist() == MATRIX


def test_a_list_stays_a_list_in_safetensors(tmp_path):
    mx.nd.save(path := tmp_path / "x.safetensors", [mx.nd.array([k]) for k in range(12)])
    assert load_file(path)["11"] == 11
    assert [x.asscalar() for x in mx.nd.load(path)] == list(range(12))


@pytest.mark.parametrize(
    "contents", [container(RECORDS["dense"], names=[b"half"]), archive(ZIP_MEMBERS)], ids=["binary", "zip"]
)
def test_other_formats_under_that_name_still_load(tmp_path, contents):
    (tmp_path / "x.safetensors").write_bytes(contents)
    assert mx.nd.load(tmp_path / "x.safetensors")["half"].tolist() == MATRIX
