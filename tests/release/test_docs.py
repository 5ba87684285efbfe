"""The examples in the manual run."""

import re

import pytest
from support import ROOT

PEER = re.compile(r"^\s*(?:import|from) (?:torch|jax|onnx|onnxruntime|matplotlib)\b|\.onnx\.export", re.M)


def examples_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)


def case(page):
    marks = [pytest.mark.peers] if any(map(PEER.search, examples_in(page))) else []
    return pytest.param(page, id=page.name, marks=marks)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if examples_in(page)]


@pytest.mark.parametrize("page", [case(page) for page in PAGES])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": page.stem}
    for example in examples_in(page):
        exec(example, names)
