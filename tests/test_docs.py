"""The examples in the manual run, and so do the commands."""

import re
from pathlib import Path

import operator_manual
import pytest
from support import run_python

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": page.stem}
    for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
        exec(example, names)


def test_the_page_of_operators_is_current():
    assert operator_manual.PAGE.read_text("utf-8") == operator_manual.text(), "run tests/operator_manual.py"


def test_commands(tmp_path):
    (tmp_path / "stale.kernel").write_bytes(bytes(100_000))
    (tmp_path / "other.txt").touch()
    main = "from numbagrad.__main__ import main; main()"
    assert re.search(
        r"numba \d.* 3 threads\ncache: 1 kernels, 0.1 MB",
        run_python(main, "info", NUMBAGRAD_CACHE_DIR=tmp_path, NUMBAGRAD_NUM_THREADS=3),
        re.S,
    )
    assert "0 kernels" in run_python(main, "cache", "--clear", NUMBAGRAD_CACHE_DIR=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["other.txt"]
