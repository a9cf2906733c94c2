"""The manual's Python examples run, and its links lead somewhere."""

import re

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find(pattern):
    return [
        pytest.param(page, match, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, match in enumerate(re.findall(pattern, page.read_text(encoding="utf-8"), re.S))
    ]


@pytest.mark.parametrize(("page", "code"), find(r"```python\n(.*?)```"))
def test_examples_run(tmp_path, monkeypatch, page, code):
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize(("page", "target"), find(r"\]\((?!http|#)([\w./-]+)[^)]*\)"))
def test_links_resolve(page, target):
    assert (page.parent / target).exists()
