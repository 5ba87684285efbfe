"""`save` and `load`."""

import os
import pickle
import signal
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import DTYPES, assert_same, attempt, generator, posix_only, run_python, sample

import numbagrad as ng

each_suffix = pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".npy"])


def contents(suffix, x):
    return x if suffix == ".npy" else {"x": x}


def variants(dtype):
    x = sample(generator(1), (3, 4), dtype)
    return [x, x.T, x[::-1, ::2], x[0, 0, ...], x[:0], np.broadcast_to(x[0], (2, 4))]


@pytest.mark.parametrize("name", ["model.safetensors", "model.params", "model", "model.npz"])
def test_every_dtype_and_layout_in_order(name, tmp_path):
    arrays = {f"{dtype}/é.{k}": x for dtype in DTYPES for k, x in enumerate(variants(dtype))} | {"file": np.ones(1)}
    ng.save(tmp_path / name, {key: ng.asarray(x) for key, x in arrays.items()})
    loaded = ng.load(tmp_path / name)
    assert list(loaded) == list(arrays)
    for key, x in arrays.items():
        assert_same(loaded[key], x, ulps=0)
        assert np.asarray(loaded[key]).flags.writeable
    ng.save(tmp_path / name, {})
    assert ng.load(tmp_path / name) == {}
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_array(dtype, tmp_path):
    for x in variants(dtype):
        ng.save(str(tmp_path / "x.npy"), x)
        assert_same(ng.load(tmp_path / "x.npy"), x, ulps=0)


def test_files_of_other_programs(tmp_path):
    x = np.arange(6.0).reshape(2, 3)
    save_file({"x": x}, tmp_path / "a")
    np.savez_compressed(tmp_path / "a.npz", x=x.astype(">f8"))
    for name, read in [("a", load_file), ("a.npz", np.load)]:
        assert_same(ng.load(tmp_path / name)["x"], x)
        ng.save(tmp_path / name, {"x": x + 1})
        assert (read(tmp_path / name)["x"] == x + 1).all()


@pytest.mark.peers
def test_bfloat16_with_torch(tmp_path):
    import safetensors.torch

    ng.save(tmp_path / "a", {"x": ng.asarray([1.5, -3], "bfloat16")})
    tensors = safetensors.torch.load_file(tmp_path / "a")
    assert tensors["x"].tolist() == [1.5, -3]
    safetensors.torch.save_file(tensors, tmp_path / "b")
    assert ng.load(tmp_path / "b")["x"].tolist() == [1.5, -3]


@each_suffix
def test_truncated_wrong_and_missing_files(suffix, tmp_path):
    path = tmp_path / f"weights{suffix}"
    with pytest.raises(FileNotFoundError, match="weights"):
        ng.load(path)
    ng.save(path, contents(suffix, np.ones(3)))
    whole = path.read_bytes()
    for damaged in [*(whole[:length] for length in range(len(whole))), b"plain text" * 9, pickle.dumps({"x": 1})]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=rf"weights\{suffix}"):
            ng.load(path)


@pytest.mark.parametrize(("data", "cause"), [(np.array([{}]), "pickled"), (np.array(["text"]), "not supported")])
def test_only_numbers_are_loaded(data, cause, tmp_path):
    np.save(tmp_path / "x.npy", data)
    np.savez(tmp_path / "x.npz", x=data)
    for name in ("x.npy", "x.npz"):
        with pytest.raises(ValueError, match=cause):
            ng.load(tmp_path / name)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [('{"version": 2}', "version 2"), ("[]", "damaged"), ('{"version": 1, "dtypes": {"x": "complex128"}}', "pairs")],
)
def test_metadata_that_cannot_be_followed(entry, cause, tmp_path):
    save_file({"x": np.ones(3)}, tmp_path / "a", {"numbagrad": entry})
    with pytest.raises(ValueError, match=cause):
        ng.load(tmp_path / "a")


@each_suffix
def test_a_failed_save_changes_nothing(suffix, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("disk full")

    path = tmp_path / f"a{suffix}"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        ng.save(path, contents(suffix, np.ones(3)))
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"earlier", [path.name])


def test_links_and_permissions_stay(tmp_path):
    (tmp_path / "plain").touch()
    ng.save(tmp_path / "a", {})
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "a").chmod(0o640)
    (tmp_path / "latest").symlink_to("a")
    ng.save(tmp_path / "latest", {"x": np.ones(1)})
    assert (list(ng.load(tmp_path / "a")), (tmp_path / "a").stat().st_mode & 0o777) == (["x"], 0o640)


@pytest.mark.parametrize(
    ("name", "arrays", "error"),
    [
        ("a", np.ones(1), TypeError),
        ("a.npy", {}, TypeError),
        ("a", {1: np.ones(1)}, TypeError),
        ("a.npz", {"x": {"y": 1}}, TypeError),
        ("a", {"__metadata__": np.ones(1)}, ValueError),
        ("missing/a", {}, FileNotFoundError),
        ("", {}, IsADirectoryError),
    ],
)
def test_what_cannot_be_saved(name, arrays, error, tmp_path):
    with pytest.raises(error):
        ng.save(tmp_path / name, arrays)
    assert not os.listdir(tmp_path)


def test_a_new_process_imports_safetensors_only_to_load(tmp_path):
    ng.save(tmp_path / "a", {"x": np.ones(1, ng.bfloat16)})
    source = "import sys, numbagrad as ng; print('safetensors' in sys.modules, ng.load(sys.argv[1])['x'].dtype)"
    assert run_python(source, tmp_path / "a") == "False bfloat16"


@posix_only
@pytest.mark.parametrize("reaction", ["SIG_DFL", "SIG_IGN"], ids=["killed", "full disk"])
@pytest.mark.parametrize("name", ["é a.safetensors", "é a.npz", "é a.params"])
def test_a_save_that_is_cut_short_leaves_the_old_file(name, reaction, tmp_path):
    source = f"""
import resource, signal, sys
import numpy as np
import numbagrad as ng

save = ng.save
if sys.argv[1].endswith("params"):
    from numbagrad.mxnet import nd
    save = nd.save
large = ng.asarray(np.ones(100_000))
save(sys.argv[1], {{"x": large[:2]}})
signal.signal(signal.SIGXFSZ, signal.{reaction})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
save(sys.argv[1], {{"x": large}})
"""
    done = attempt("-c", source, tmp_path / name)
    assert done.returncode == -signal.SIGXFSZ if reaction == "SIG_DFL" else "OSError" in done.stderr
    assert ng.load(tmp_path / name)["x"].tolist() == [1, 1]
    assert reaction == "SIG_DFL" or len(list(tmp_path.iterdir())) == 1


def test_an_archive_that_lies_about_its_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "lie.npz", "w") as archive:
        with archive.open("x.npy", "w") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (2**40,)})
        archive.infolist()[0].file_size = 2**41
    with pytest.raises(ValueError, match=r"lie\.npz.*claims to unpack"):
        ng.load(tmp_path / "lie.npz")
