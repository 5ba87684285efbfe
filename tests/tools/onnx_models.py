"""Exports a function, and compares ONNX Runtime with it."""

import tempfile
from pathlib import Path

import numpy as np
from support import kind, widened

import numbagrad as ng
from numbagrad.base import trees


def session_of(path):
    import onnx
    import onnxruntime

    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(str(path), options)


def exported(function, example, dynamic_axes=None):
    with tempfile.TemporaryDirectory() as folder:
        ng.onnx.export(function, example, path := Path(folder, "model.onnx"), dynamic_axes)
        return session_of(path)


def is_array(x):
    return isinstance(x, np.ndarray | ng.Array)


def run(session, *arguments):
    arrays = [np.array(x) for x in trees.flatten(arguments)[0] if is_array(x)]
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), arrays, strict=True)})


def assert_close(got, want, tolerance=None):
    """Floats within the `tolerance` of the largest finite one."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if kind(want.dtype) != "f":
        return np.testing.assert_array_equal(got, want)
    tolerance = tolerance or {2: 2e-3, 4: 1e-5, 8: 1e-12}[want.dtype.itemsize]
    want = widened(want)
    np.testing.assert_allclose(widened(got), want, 0, tolerance * np.abs(want[np.isfinite(want)]).max(initial=1))


def assert_agrees(session, function, *arguments, tolerance=None):
    """On the results, and on what the function has written to its arguments."""
    got = run(session, *arguments)
    given = trees.map(lambda x: ng.array(x) if isinstance(x, np.ndarray) else x, arguments)
    want = [x for x in trees.flatten(function(*given))[0] if x is not None]
    inputs = zip(session.get_inputs(), filter(is_array, trees.flatten(given)[0]), strict=True)
    want += [x for each, x in inputs if f"{each.name}.updated" in [out.name for out in session.get_outputs()]]
    for theirs, ours in zip(got, want, strict=True):
        assert_close(theirs, ng.asarray(ours).asnumpy(), tolerance)
