"""`python -m numbagrad selftest`."""

import numba
import pytest
from support import attempt

import numbagrad as ng
from numbagrad.commands import checks, selftest


@pytest.mark.every_device
def test_it_passes_and_reports(device, request):
    is_stand_in = device != "cpu" and request.getfixturevalue("stand_in")
    done = attempt("-m", *["standin"] * bool(is_stand_in), "numbagrad", "selftest", "--device", device)
    assert done.returncode == 0, done.stdout + done.stderr
    for words in (
        f"numba {numba.__version__}",
        "ok      12 training steps",
        "GB/s",
        f"{device}: 16 of 16 checks passed",
    ):
        assert words in done.stdout
    assert ("compute capability" in done.stdout) == (device != "cpu")


def test_a_wrong_number_fails_its_own_check(monkeypatch, capsys):
    monkeypatch.setattr(checks, "OPERATORS", {})
    monkeypatch.setattr(ng, "sqrt", lambda x: x**0.501)
    assert not selftest.run("cpu")
    report = capsys.readouterr().out
    assert "FAILED  float16 divided by a float32 scalar\n          AssertionError: Not equal" in report
    assert "6 of 7 checks passed" in report


@pytest.mark.parametrize(("name", "words"), [("cuda:99", "cannot use cuda:99"), ("gpu", "unknown device 'gpu'")])
def test_an_unusable_device_is_named(name, words):
    done = attempt("-m", "numbagrad", "selftest", "--device", name)
    assert done.returncode
    assert words in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
