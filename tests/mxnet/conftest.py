import pytest

from numbagrad.mxnet.executor import Executor


@pytest.fixture
def compiled_at_once(monkeypatch):
    """For tests that run an executor only once, which would otherwise never reach its compiled pass."""
    monkeypatch.setattr(Executor, "_pass", lambda self, *arrays: self._compiled(*arrays))
