"""Files that are damaged, or are not what they were taken for."""

import errno
import gzip
import io
import json
import pickle
import re
import zipfile

import numpy as np
import pytest
from support import generator

import numbagrad as ng
from numbagrad.io.errors import as_value_error


def npy(x):
    np.save(file := io.BytesIO(), x)
    return file.getvalue()


def with_header(header):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode()


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents, compression)
    return file.getvalue()


WRONG = {
    "is empty": b"",
    "PyTorch file.*torch.load": zipped({"model/data.pkl": b"", "model/data/0": b""}),
    "PyTorch file.*save_file": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "TorchScript.*torch.jit.load": zipped({"model/data.pkl": b"", "model/constants.pkl": b""}),
    "a pickle": pickle.dumps({"x": 1}),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "web page": b"\n<!DOCTYPE html><html>",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "gzip": gzip.compress(npy(np.ones(1)), mtime=0),
    "weight_map": b'{"hidden_size": 3}',
    "recursion": b'{"a":' + b"[" * 100_000,
    "member 'notes.txt'": zipped({"x.npy": npy(np.ones(1)), "notes.txt": b"to do"}),
    "member 'y.npy'.*pickled": zipped({"y.npy": npy(np.array([{}]))}),
    "member 'y.npy'.*not supported": zipped({"y.npy": npy(np.array(["a"]))}),
    "member 'y.npy'.*CRC": zipped({"y.npy": npy(np.ones(9000))}).replace(b"(9000,)", b"(1000,)"),
    "no .npy file": with_header("-" * 9000 + "1"),
    "": with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': (0, {2**70})}}"),
}


@pytest.mark.parametrize("name", ["model.pt", "model.npz"])
@pytest.mark.parametrize("cause", WRONG)
def test_the_cause_is_named(cause, name, tmp_path):
    (tmp_path / name).write_bytes(WRONG[cause])
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        ng.load(tmp_path / name)


@pytest.mark.parametrize("start", [b"\x80\x02", b"\x1f\x8b", b'{"'])
def test_the_length_of_a_header_is_no_signature(start, tmp_path):
    header = json.dumps({"x": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}}).encode()
    (tmp_path / "a").write_bytes(start + bytes(6) + header.ljust(int.from_bytes(start, "little")) + b"\7")
    assert ng.load(tmp_path / "a")["x"].item() == 7


def test_an_archive_that_a_file_manager_zipped(tmp_path):
    clutter = dict.fromkeys(["__MACOSX/", "__MACOSX/._x.npy", ".DS_Store", "a/", "a/Thumbs.db", "desktop.ini"], b"")
    arrays = {"x.npy": npy(np.ones(1)), "a/.y.npy": npy(np.zeros(1))}
    (tmp_path / "a.npz").write_bytes(zipped(clutter | arrays, zipfile.ZIP_DEFLATED))
    assert {name: x.item() for name, x in ng.load(tmp_path / "a.npz").items()} == {"x": 1, "a/.y": 0}


@pytest.mark.parametrize("compression", ["STORED", "DEFLATED", "BZIP2", "LZMA"])
def test_any_byte_of_an_archive_may_be_wrong(compression, tmp_path):
    whole, rng = zipped({"x.npy": npy(np.arange(3))}, getattr(zipfile, f"ZIP_{compression}")), generator(0)
    outcomes = set()
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= rng.integers(1, 256)
        (tmp_path / "a.npz").write_bytes(damaged)
        try:
            outcomes.add(str([x.tolist() for x in ng.load(tmp_path / "a.npz").values()]))
        except ValueError as error:
            outcomes.add("a.npz" in str(error))
    assert outcomes == {True, "[[0, 1, 2]]"}


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (KeyError("x"), ValueError),
        (OSError("a decoder's"), ValueError),
        (OSError(errno.EACCES, ""), PermissionError),
        (OSError(errno.EIO, ""), OSError),
        (OSError(errno.ENOMEM, ""), MemoryError),
        (MemoryError(), MemoryError),
        (ImportError(), ImportError),
    ],
)
def test_only_faults_of_the_contents_become_value_errors(raised, seen):
    with pytest.raises(seen), as_value_error("a file"):
        raise raised


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["zip", "legacy", "legacy with frames", "script"])
def test_the_suggested_conversion_works(kind, tmp_path, monkeypatch):
    import safetensors.torch
    import torch

    monkeypatch.chdir(tmp_path)
    net = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(2, 3))
    net[0].weight = net[1].weight = torch.nn.Parameter(torch.randn(2, 3).T)  # tied, and not contiguous
    if kind == "script":
        torch.jit.script(net).save("a.bin")
    else:
        protocol = 4 if "frames" in kind else 2
        torch.save(net.state_dict(), "a.bin", pickle_protocol=protocol, _use_new_zipfile_serialization=kind == "zip")
    (tmp_path / "a.index.json").write_text('{"weight_map": {"0.bias": "a.bin"}}')
    for name in ("a.index.json", "a.bin"):
        with pytest.raises(ValueError, match=r"a\.bin.*PyTorch") as refusal:
            ng.load(name)
    if "frames" not in kind:  # which PyTorch itself reads only without weights_only
        exec(re.search("`(.*)`", str(refusal.value))[1], {"torch": torch, "safetensors": safetensors, "path": "a.bin"})
        expected = {name: x.tolist() for name, x in net.state_dict().items()}
        assert {name: x.tolist() for name, x in ng.load("model.safetensors").items()} == expected
