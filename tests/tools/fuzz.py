"""Fuzzes a reader with atheris: `python tests/tools/fuzz.py READER -max_total_time=60`. `make fuzz` takes each in turn.

A reader may succeed, or raise one of its documented errors. Keep any other finding as a test.
"""

import contextlib
import gc
import inspect
import json
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np
from mxnet_bytes import RECORDS, ZIP_MEMBERS, archive, container, part

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.io import recordio
from numbagrad.mxnet.optimizer import state_files
from numbagrad.mxnet.symbol.running import Program

GUIDING = tuple(
    f"numbagrad.{name}"
    for name in ("io", "mxnet.recordio", "mxnet.symbol", "mxnet.optimizer.state_files", "gluon.trainer")
)
STORED = Path(__file__).parents[1] / "stored" / "0.1"


def read_arrays(path):
    for mmap in (False, True):
        ng.load(path, mmap=mmap)


def read_graph(path):
    symbol = mx.sym.load(path)
    symbol.get_internals().list_outputs(), symbol.list_arguments(), symbol.tojson()
    with contextlib.suppress(NotImplementedError):
        Program(symbol)


def read_states(path):
    layer = ng.gluon.nn.Dense(2, in_units=3)
    layer.initialize("zeros")
    ng.gluon.Trainer(layer.collect_params(), "adam", loss_scale=8).load_states(path)


def read_updater(path):
    """The input is the JSON within the file, as changes to that would seldom leave the rest of it intact."""
    contents = np.frombuffer(path.read_bytes(), np.uint8)
    ng.save(path, {"numbagrad.updater": contents, "0": np.ones(2, "float32"), "1": np.ones(2, "float32")})
    state_files.load(path, mx.optimizer.get_updater(mx.optimizer.Adam()), {0: mx.nd.ones(2)})


def updater_contents():
    updater = mx.optimizer.get_updater(mx.optimizer.Adam())
    updater.states[0] = (mx.nd.ones(2), mx.nd.ones(2))
    with tempfile.TemporaryDirectory() as folder:
        state_files.save(path := Path(folder, "states"), updater, with_progress=True)
        return ng.load(path)["numbagrad.updater"].asnumpy().tobytes()


def read_index(path):
    if not path.with_name("b").exists():
        ng.save(path.with_name("a"), {"x": np.ones(2)}), ng.save(path.with_name("b"), {"y": np.ones(1)})
    with contextlib.suppress(FileNotFoundError):  # of a shard
        read_arrays(path)


def read_table(path):
    for dtype, delimiter in [(None, ","), ("uint64", None), ("bool", 2)]:
        ng.genfromtxt(path, dtype, delimiter=delimiter)


def read_records(path):
    """The input is an index, a zero byte and the records."""
    index, _, records = path.read_bytes().partition(b"\0")
    path.write_bytes(records), path.with_suffix(".idx").write_bytes(index)
    if index:
        file = mx.recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "r")
        found = [file.read_idx(key) for key in file.keys]
    else:
        found = list(iter(mx.recordio.MXRecordIO(path, "r").read, None))
        assert len(recordio.offsets(str(path))) == len(found)
    for record in found:
        assert len(record) < len(records)
        with contextlib.suppress(ValueError):  # it has no file to name
            mx.recordio.unpack(record)


LABELLED = part(mx.recordio.pack((0, [1, 2], 3, 0), b"image")) + part(b"abcd", 1) + part(b"", 2) + part(b"e", 3)


def stored(*patterns):
    return [path.read_bytes() for pattern in patterns for path in STORED.glob(pattern)]


READERS = {
    "mxnet": (read_arrays, [container(record, names=[b"x"]) for record in RECORDS.values()]),
    "numpy": (read_arrays, [*stored("*.npy", "*.npz"), archive(ZIP_MEMBERS)]),
    "recordio": (read_records, [b"\0" + LABELLED, b"7\t0\n8\t48\n\0" + LABELLED]),
    "safetensors": (read_arrays, stored("*.safetensors")),
    "index": (read_index, [json.dumps({"metadata": {}, "weight_map": {"x": "a", "y": "b"}}).encode()]),
    "table": (read_table, [b'# a, "b"\n1,"2"\n#N/A,4 # c\n', b"1\n0\n", b"9007199254740993\n"]),
    "updater": (read_updater, [updater_contents()]),
    "graph": (read_graph, stored("*.json")),
    "states": (read_states, stored("*.states")),
}


def instrument():
    """Function by function: atheris would take a whole package, and Numba cannot compile its probes."""
    for function in filter(inspect.isfunction, gc.get_objects()):
        if (function.__module__ or "").startswith(GUIDING):
            atheris.instrument_func(function)


def main(folder):
    read, samples = READERS[sys.argv[1]]
    (corpus := folder / "corpus").mkdir()
    for number, sample in enumerate(samples):
        (corpus / str(number)).write_bytes(sample)

    def try_one(data):
        (path := folder / "input").write_bytes(data)
        try:
            read(path)
        except ValueError as error:
            if path.name not in str(error) and "node" not in str(error):
                raise

    instrument()
    warnings.simplefilter("ignore")
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=10", *sys.argv[2:]], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
