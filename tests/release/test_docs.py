"""The examples in the manual run."""

import re

import operator_manual
import pytest
from support import ROOT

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
    assert operator_manual.PAGE.read_text("utf-8") == operator_manual.text(), "run tests/tools/operator_manual.py"
