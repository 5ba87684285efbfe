"""`profile`."""

import json

import numpy as np
import pytest
from support import assert_same

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.4)


def test_the_profile_has_eager_and_fused_kernels(tmp_path, capsys):
    x, traces = ng.ones((4, 4)), []
    function = ng.jit(lambda x: traces.append(0) or ng.tanh(x @ x + 1))
    function(x)
    with ng.profile() as profile:
        results = [function(x), function(x), ng.exp(x)]
    assert {kernel.name: kernel.calls for kernel in profile.kernels} == {"matmul+add+tanh": 2, "exp": 1}
    assert_same(results[0], np.full((4, 4), np.tanh(5)), "float32")
    assert len(traces) == 1
    assert "compile ms" in capsys.readouterr().out
    profile.save_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["ph"], event["dur"] > 0) for event in events] == [("X", True)] * 3
