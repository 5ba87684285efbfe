"""The package as a newcomer gets it, and the nightly benchmarks' verdict. These install packages."""

import os
import re
import shutil
import subprocess
import sys

import public_surface
import pytest
from support import ROOT

pytestmark = pytest.mark.nightly
TRAINING = """
import numbagrad as ng
from numbagrad.gluon import Trainer, nn

assert "site-packages" in ng.__file__
net = nn.HybridSequential(nn.Dense(16, "tanh"), nn.Dense(2))
net.initialize("xavier")
net.hybridize()
x, labels = ng.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), ng.array([0, 1, 1, 0])
trainer = Trainer(net.collect_params(), "adam", {"learning_rate": 0.05})
for _ in range(200):
    with ng.autograd.record():
        loss = ng.nn.cross_entropy(net(x), labels)
    loss.backward()
    trainer.step(1)
print(net(x).argmax(1).tolist())
"""


def run(*command, folder, check=True):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
    return done


def commit(folder):
    run("git", "add", "--all", folder=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", *identity, "commit", "--allow-empty", "--message", "Test", folder=folder)


@pytest.fixture
def clone(tmp_path):
    """A new repository with the working tree's files."""
    folder = tmp_path / "clone"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", folder=ROOT).stdout.splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    run("git", "init", folder=folder)
    commit(folder)
    return folder


@pytest.mark.parametrize("way", ["*.whl", "*.tar.gz", "git"])
def test_it_installs_and_trains_outside_the_checkout(way, clone, tmp_path):
    source = f"git+{clone.as_uri()}"
    if way != "git":
        run(sys.executable, "-m", "build", folder=clone)
        (source,) = (clone / "dist").glob(way)
    run(sys.executable, "-m", "venv", "fresh", folder=tmp_path)
    python = tmp_path / "fresh" / "bin" / "python"
    run(python, "-m", "pip", "install", source, folder=tmp_path)
    assert run(python, "-c", TRAINING, folder=tmp_path).stdout == "[0, 1, 1, 0]\n"
    (tmp_path / "example.py").write_text(
        re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
    )
    run(python, "example.py", folder=tmp_path)
    if way == "*.whl":
        assert_editors_see_signatures(python, tmp_path)


def assert_editors_see_signatures(python, folder):
    """Through mypy, which reads the installed package only if that has `py.typed`."""
    functions = [path for path, parameters in public_surface.recorded().items() if parameters is not None]
    functions = [path for path in functions if not path.startswith(("gluon", "mxnet", "Specialization."))]
    (folder / "use.py").write_text("import numbagrad as ng\n" + "".join(f"reveal_type(ng.{f})\n" for f in functions))
    report = run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "use.py", folder=folder)
    assert [line for line in report.stdout.splitlines()[:-1] if "def (" not in line and "def [" not in line] == []
    assert [path for path in functions if "." not in path and not public_surface.find(path).__doc__] == []


def test_a_slower_compiler_fails_the_warm_up_benchmarks_and_noise_does_not(clone):
    command = [sys.executable, "-m", "bench.regressions", "HEAD~", "--only", "Steps"]
    commit(clone)
    run(*command, folder=clone)
    assert (clone / ".asv" / "html" / "index.html").exists()
    compiler, call = clone / "numbagrad" / "cpu" / "backend.py", "    module.verify()\n"
    compiler.write_text(compiler.read_text().replace(call, "    sum(range(30_000_000))\n" + call))
    commit(clone)
    slowed = run(*command, folder=clone, check=False)
    assert slowed.returncode
    assert "track_cold_compile" in slowed.stderr
    assert "track_cache_size" not in slowed.stderr
