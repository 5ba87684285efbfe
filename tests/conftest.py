"""Markers, options and fixtures of the whole suite."""

import collections
import datetime
import gc
import itertools
import zlib

import pytest
import standin
from hypothesis import HealthCheck, settings
from support import has_gpu

import numbagrad as ng
from numbagrad.base.modes import set_lasting

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, the cuda tests if there is no GPU")
    parser.addoption("--stand-in", action="store_true", help="if there is no GPU, run the cuda tests on the stand-in")
    parser.addoption("--ptx", action="store_true", help="have the stand-in run NVVM's PTX, and not the IR before it")
    parser.addoption("--nights", type=int, default=1, help="spread the nightly cases of each test over so many nights")


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "every_device" in marks and not marks & {"cpu_only", "peers"}:  # `-m cuda` must not need the peers
        metafunc.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Compiling is slow, so of a grid CI takes a share, and leaves the rest to nightly."""
    for item in items:
        shares = [mark.kwargs["share"] for mark in item.iter_markers() if "share" in mark.kwargs]
        if shares and item.get_closest_marker("cuda") and _hash(item) % 1000 >= 1000 * shares[0]:
            item.add_marker(pytest.mark.nightly)
    for cases in _grids(item for item in items if item.get_closest_marker("sampled")):
        quick = [item for item in cases if not any(map(item.get_closest_marker, ("cuda", "nightly")))]
        for item in quick[cases[0].get_closest_marker("sampled").args[0] :]:
            item.add_marker(pytest.mark.nightly)
    if (nights := config.getoption("--nights")) > 1:
        _leave_to_other_nights(config, items, nights)


def _hash(item):
    return zlib.crc32(item.name.encode())


def _grids(items):
    """The cases of each test function, in a fixed order that has nothing to do with theirs."""
    cases = collections.defaultdict(list)
    for item in sorted(items, key=_hash):
        cases[item.parent.nodeid, item.originalname].append(item)
    return cases.values()


def _leave_to_other_nights(config, items, nights):
    """In so many nights, each case has its turn. A test with fewer cases than that has one each night."""
    day, left = datetime.date.today().toordinal(), []
    for cases in _grids(item for item in items if item.get_closest_marker("nightly")):
        turns = min(nights, len(cases))
        left += [item for k, item in enumerate(cases) if k % turns != day % turns]
    config.hook.pytest_deselected(items=left)
    items[:] = itertools.filterfalse(set(left).__contains__, items)


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would go through all the cases and their modules


@pytest.fixture(scope="session")
def stand_in(request):
    """The stand-in's driver, or None on a real GPU."""
    if has_gpu():
        return None
    if request.config.getoption("--require-gpu"):
        pytest.fail("--require-gpu, but there is no NVIDIA driver or no GPU", pytrace=False)
    if not request.config.getoption("--stand-in"):
        pytest.skip("there is no GPU; `make test-cuda` runs this on a stand-in")
    return standin.install(request.config.getoption("--ptx"))


@pytest.fixture
def real_gpu(stand_in):
    if stand_in is not None:
        pytest.skip("needs a real GPU")


@pytest.fixture(autouse=True)
def device(request):
    """Where arrays go by default: each device in turn for tests marked `every_device`, and else the CPU."""
    if request.node.get_closest_marker("cuda"):
        request.getfixturevalue("stand_in")
    with ng.default_device(name := getattr(request, "param", "cpu")):
        yield name
    ng.cuda.synchronize()


@pytest.fixture
def threads():
    """`ng.set_num_threads`, undone after the test."""
    before = ng.get_num_threads()
    yield ng.set_num_threads
    ng.set_num_threads(before)


@pytest.fixture
def default_dtype():
    """`ng.set_default_dtype`, undone after the test."""
    yield ng.set_default_dtype
    ng.set_default_dtype("float32")


@pytest.fixture
def mxnet_version():
    """Chooses the MXNet version, as `install` does. That and `set_np` are undone after the test."""
    from numbagrad.mxnet.versions import modes_for

    yield lambda *arguments, **options: set_lasting(**modes_for(*arguments, **options))
    set_lasting(**modes_for("1.9"))
