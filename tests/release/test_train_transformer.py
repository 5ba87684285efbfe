"""The example that compiles a whole training step."""

import re
import subprocess
import sys

import pytest
from support import ROOT


def run(*arguments):
    command = [sys.executable, "-W", "error", ROOT / "examples" / "train_transformer.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.nightly
def test_the_loss_falls_on_the_default_text():
    result = run("--steps", "60")
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", result.stdout)]
    assert len(losses) == 10
    assert losses[-1] < losses[0] - 1


def test_it_learns_a_file(tmp_path):
    (path := tmp_path / "text").write_text("größer, kleiner; " * 50, "utf-8")
    assert run(path, "--steps", "100").stdout.count("kleiner; ") > 10
    path.write_text("short", "utf-8")
    assert "more than 32 characters" in run(path).stderr
