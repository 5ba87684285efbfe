"""`load(..., mmap=True)`."""

import json

import numpy as np
import pytest

import numbagrad as ng
from numbagrad.gluon import nn

pytestmark = pytest.mark.every_device(share=0.4)


@pytest.mark.cpu_only
def test_mapped_weights_are_not_copied_and_the_file_stays_as_it_is(tmp_path):
    ng.save(tmp_path / "w", {"weight": np.ones((2, 3), "float32"), "z": np.array([1j]), "h": ng.ones(1, "bfloat16")})
    weights, layer = ng.load(tmp_path / "w", mmap=True), nn.Dense(2, use_bias=False)
    layer.load_dict(weights, ignore_extra=True, copy=False)
    assert np.shares_memory(np.asarray(layer.weight.data()), np.asarray(weights["weight"]))
    layer.weight.set_data(np.zeros((2, 3)))
    assert (weights["weight"].sum().item(), weights["z"].item(), weights["h"].dtype.name) == (0, 1j, "bfloat16")
    assert ng.load(tmp_path / "w", mmap=True)["weight"].sum().item() == 6


def test_mapping_a_file_whose_arrays_are_not_aligned(tmp_path):
    header = json.dumps({"x": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}}).ljust(65).encode()
    (tmp_path / "old").write_bytes(len(header).to_bytes(8, "little") + header + np.float32([1.5, -2]).tobytes())
    assert ng.load(tmp_path / "old", mmap=True)["x"].tolist() == [[1.5, -2]]
