"""The manual's Python examples run, and its links and the paths that it names lead somewhere."""

import re
from collections import Counter

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_FOLDERS = (".ci", "benchmarks", "conf", "datamodules", "examples", "models", "scripts")
FOLDERS = (*CODE_FOLDERS, "docs", "tests")

FENCED_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.S | re.M)
INLINE_CODE = re.compile(r"`([^`]+)`")
RELATIVE_LINK = re.compile(r"\]\((?![a-z]+:)([^)\s]+)[^)]*\)")
PAGE_REFERENCE = re.compile(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return FENCED_BLOCK.sub("", read(page))


def examples():
    return [
        pytest.param(page, code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", read(page), re.S))
    ]


def anchors(page):
    """GitHub lowers a heading, drops its punctuation, hyphenates spaces and numbers repeats."""
    found, uses = [], Counter()
    for heading in re.findall(r"^#{1,6} +(.+?)[ #]*$", prose(page), re.M):
        shown = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", heading)
        anchor = re.sub(r"[^\w -]", "", shown.lower()).replace(" ", "-")
        found.append(f"{anchor}-{uses[anchor]}" if uses[anchor] else anchor)
        uses[anchor] += 1
    return found


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not anchor:
        return target.exists()
    return target.is_file() and anchor in anchors(target)


def dead_links(page):
    links = RELATIVE_LINK.findall(INLINE_CODE.sub("code", prose(page)))
    return [link for link in links if not leads_somewhere(link, page)]


def is_missing(word):
    """Whether `word` is a path of this repository that does not exist.

    A path is one that starts with a top-level folder, or a Python file. The latter may leave out
    its leading folders, as `ops/spec.py` does. `*` and `<placeholders>` match any name.
    """
    pattern = re.sub(r"<\w+>", "*", word)
    if word.startswith(tuple(f"{folder}/" for folder in FOLDERS)):
        return not any(ROOT.glob(pattern))
    if re.fullmatch(r"[\w*][\w*/-]*\.py", pattern):
        patterns = [pattern, *(f"{folder}/**/{pattern}" for folder in FOLDERS)]
        return not any(any(ROOT.glob(one)) for one in patterns)
    return False


def missing_paths(page):
    """Look in inline code and in shell commands. Python examples are run instead."""
    blocks = FENCED_BLOCK.findall(read(page))
    commands = [code for language, code in blocks if language in ("sh", "bash")]
    text = " ".join([*INLINE_CODE.findall(prose(page)), *commands])
    shown = {code.partition("\n")[0].removeprefix("# ") for _, code in blocks}  # the reader's files
    words = (word for word in re.findall(r"[\w./*<>-]+", text) if word not in shown)
    return [word for word in words if is_missing(word.rstrip("."))]


def source_files():
    paths = [path for folder in CODE_FOLDERS for path in (ROOT / folder).rglob("*")]
    paths += [ROOT / "train.py", ROOT / "pyproject.toml"]
    return [path for path in paths if path.suffix in (".py", ".yaml", ".toml")]


@pytest.mark.parametrize(("page", "code"), examples())
def test_examples_run(tmp_path, monkeypatch, page, code):
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {"__name__": "example"})


@each_page
def test_links_and_their_anchors_resolve(page):
    assert dead_links(page) == []


@each_page
def test_the_paths_that_a_page_names_exist(page):
    assert missing_paths(page) == []


def test_the_pages_that_code_and_configs_refer_to_exist():
    references = {
        (str(path.relative_to(ROOT)), link)
        for path in source_files()
        for link in PAGE_REFERENCE.findall(read(path))
    }
    assert ("conf/config.yaml", "docs/sweeps.md") in references
    assert {
        (path, link) for path, link in references if not leads_somewhere(link, PAGES[0])
    } == set()


def test_the_link_check_follows_githubs_rules_for_headings(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# CUDA: `fast_step`\n## Top-k, [again](page.md)\n## Limits\n## Limits\n"
        "```sh\n# a comment\n```\n"
        "[a](#cuda-fast_step) [b](page.md#top-k-again) [c](#limits-1) `x[0](y)` [d](https://a.b/c)\n"
        "[e](#a-comment) [f](page.md#limits-2) [g](#Limits) [h](gone.md) [i](gone.md#limits)\n"
    )
    dead = ["#a-comment", "page.md#limits-2", "#Limits", "gone.md", "gone.md#limits"]
    assert dead_links(page) == dead


def test_the_path_check_tells_our_paths_from_the_readers_own(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "`train.py`, `ops/spec.py`, `conf/model/<name>.yaml`, `tests/ops/`, `data/clicks.csv`\n"
        "`pytest tests/gone.py -m gpu`, `gone/spec.py`, `models/gone/`\n"
        "```sh\nscripts/gone datamodule.source=data/fever\n```\n"
    )
    assert missing_paths(page) == ["tests/gone.py", "gone/spec.py", "models/gone/", "scripts/gone"]
