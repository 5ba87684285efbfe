"""Sharded safetensors."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import posix_only

import numbagrad as ng
from numbagrad.gluon import nn

WEIGHT, BIAS = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([7, 8])


def sharded(folder, encoding="utf-8", **changes):
    save_file({"weight": WEIGHT}, folder / "1.safetensors"), save_file({"bias": BIAS}, folder / "2.safetensors")
    contents = {"metadata": {}, "weight_map": {"weight": "1.safetensors", "bias": "2.safetensors", **changes}}
    (index := folder / "model.safetensors.index.json").write_text(json.dumps(contents, indent=2), encoding)
    return index


def assert_whole(arrays):
    assert [(name, x.tolist()) for name, x in arrays.items()] == [("weight", WEIGHT.tolist()), ("bias", BIAS.tolist())]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_loading_from_the_index(encoding, tmp_path, monkeypatch):
    index, layer = sharded(tmp_path, encoding), nn.Dense(2)
    assert_whole(ng.load(index, mmap=True))
    monkeypatch.chdir(tmp_path)
    layer.load_parameters(index.name)
    assert_whole({"weight": layer.weight.data(), "bias": layer.bias.data()})


@posix_only
def test_links_as_in_hugging_faces_cache(tmp_path):
    (blobs := tmp_path / "blobs").mkdir(), (snapshot := tmp_path / "snapshot").mkdir()
    index = sharded(snapshot)
    for number, path in enumerate(list(snapshot.iterdir())):
        path.rename(blobs / str(number)), path.symlink_to(f"../blobs/{number}")
    assert_whole(ng.load(index))


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"bias": "3.safetensors"}, FileNotFoundError, "3.safetensors"),
        ({"gamma": "2.safetensors"}, ValueError, "'gamma' is missing from its shard '2.safetensors'"),
        ({"bias": "1.safetensors"}, ValueError, "'bias' is missing"),
        ({"gamma": "again"}, ValueError, "'bias' is held twice, by '2.safetensors' and by 'again'"),
        ({"bias": "cut"}, ValueError, "its shard 'cut': it is truncated"),
        ({"bias": "model.safetensors.index.json"}, ValueError, "no safetensors file"),
        ({"bias": 2}, ValueError, "weight_map"),
        *[({"bias": name}, ValueError, "outside its folder") for name in ("../a", "/a", "a/../../a", r"..\a", "C:a")],
    ],
)
def test_shards_that_do_not_match_their_index(changes, error, cause, tmp_path):
    save_file({"bias": BIAS, "gamma": BIAS}, tmp_path / "again")
    (tmp_path / "cut").write_bytes((tmp_path / "again").read_bytes()[:-1])
    with pytest.raises(error, match=rf"index\.json.*{cause}"):
        ng.load(sharded(tmp_path, **changes))


def test_an_array_that_the_index_leaves_out_is_not_lost(tmp_path):
    index = sharded(tmp_path)
    save_file({"bias": BIAS, "extra": BIAS}, tmp_path / "2.safetensors")
    assert list(ng.load(index)) == ["weight", "bias", "extra"]


@pytest.mark.peers
def test_what_transformers_writes(tmp_path):
    import torch
    import transformers
    from safetensors.torch import load_file

    config = transformers.BertConfig(vocab_size=50, hidden_size=24, num_hidden_layers=2, intermediate_size=32)
    model = transformers.BertModel(config).to(torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    model.save_pretrained(tmp_path / "whole")
    expected = {name: x.tolist() for name, x in load_file(tmp_path / "whole" / "model.safetensors").items()}
    for mmap in (False, True):
        found = ng.load(tmp_path / "model.safetensors.index.json", mmap=mmap)
        assert {name: x.tolist() for name, x in found.items()} == expected
