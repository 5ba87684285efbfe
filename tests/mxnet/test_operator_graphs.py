"""Each operator's record beside the real MXNet 1.9.1: names, shapes, dtypes, and each running the other's JSON."""

import json
from pathlib import Path

import numpy as np
import operator_graphs
import pytest
from operator_graphs import CASES, build, described, dtypes_in_half, is_random, names_in, results
from real_mxnet import in_real_mxnet

from numbagrad import mxnet as mx

pytestmark = pytest.mark.peers

IN_MXNET = """
import json
sys.path.append(sys.argv[2])
from operator_graphs import *

def attempt(function, *arguments):
    try:
        return function(*arguments)
    except (mx.MXNetError, TypeError):
        return None

def run(symbol, name):  # many operators have no gradient
    return attempt(results, mx, symbol, name, True) or results(mx, symbol, name, False)

def examined(name, text, facts, runs):
    ours = mx.sym.load_json(text)
    if "update" in name:
        stepped = runs and eager_results(mx, ours, name, facts)
        return {"names": names_in(ours), "results": stepped, "json": ours.tojson()}
    symbol = build(mx, name)
    return {
        "json": symbol.tojson(False),
        "facts": described(symbol, name),
        "facts of ours": described(ours, name),
        "half": attempt(dtypes_in_half, symbol, name),
        "results": runs and run(symbol, name),
        "results of ours": runs and run(ours, name),
    }

found = {name: examined(name, *each) for name, each in json.load(open(sys.argv[1] + "/ours")).items()}
json.dump(found, open(sys.argv[1] + "/theirs", "w"))
"""
# MXNet has no code for these on dense arrays on a CPU, or for half precision there.
NOT_RUNNING = {"contrib.fft", "contrib.ifft", "contrib.count_sketch", "contrib.group_adagrad_update", "amp_multicast"}
RUNNING = [name for name in CASES if name not in NOT_RUNNING]
UPDATES = [name for name in CASES if "update" in name]
DIFFERENT = {
    "image.flip_left_right": "gradient of x0",  # MXNet forgets to flip it
    "image.flip_top_bottom": "gradient of x0",
    "mp_lamb_update_phase2": "x4",  # MXNet forgets to update the master copy
    "contrib.allclose": "node_output",  # our executor gives it an axis
}


def for_mxnet(name):
    symbol = build(mx, name)
    return symbol.tojson(False), described(symbol, name), name in RUNNING


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    (folder / "ours").write_text(json.dumps({name: for_mxnet(name) for name in CASES}))
    with pytest.MonkeyPatch.context() as patch:  # so that each operator runs by itself, and raises at once
        patch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")
        patch.setenv("MXNET_ENGINE_TYPE", "NaiveEngine")
        in_real_mxnet(IN_MXNET, folder, Path(operator_graphs.__file__).parent)
    return json.loads((folder / "theirs").read_text())


@pytest.mark.parametrize("name", [name for name in CASES if name not in UPDATES])
def test_names_shapes_and_dtypes(name, theirs):
    symbol, found = build(mx, name), theirs[name]
    assert described(symbol, name) == described(mx.sym.load_json(found["json"]), name) == found["facts"]
    assert found["facts of ours"] == found["facts"]
    if found["half"] is not None:
        assert dtypes_in_half(symbol, name) == found["half"]


@pytest.mark.parametrize("name", UPDATES)
def test_the_states_of_optimizers(name, theirs):
    assert names_in(build(mx, name)) == theirs[name]["names"]


def assert_same_results(got, want, name):
    assert got.keys() >= want.keys()
    for key, (dtype, values) in want.items():
        assert (got[key][0], np.shape(got[key][1])) == (dtype, np.shape(values)), key
        if not is_random(name):
            np.testing.assert_allclose(got[key][1], values, 1e-4, 1e-5, err_msg=key)


@pytest.mark.parametrize("name", [name for name in RUNNING if name not in UPDATES])
def test_mxnet_runs_our_graph(name, theirs):
    assert_same_results(theirs[name]["results of ours"], theirs[name]["results"], name)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.nightly] if k % 5 else []) for k, name in enumerate(RUNNING)]
)
@pytest.mark.filterwarnings("ignore:jit runs the executor eagerly")  # AdamW and the unique sampler read values
def test_we_run_the_graph_of_mxnet(name, theirs, compiled_at_once):
    want = {key: each for key, each in theirs[name]["results"].items() if key != DIFFERENT.get(name)}
    has_gradients = any(key.startswith("gradient") for key in want)
    assert_same_results(results(mx, mx.sym.load_json(theirs[name]["json"]), name, has_gradients), want, name)
