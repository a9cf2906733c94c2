"""Every keyword of every DataModule is a config key, and is named on its page of the manual."""

import inspect
import re

import pytest
from hydra import compose, initialize_config_module

from tests.conftest import ROOT
from tests.contract.file_sources import WRITERS

# The first is the DataModule's own, and links to the others.
PAGES = {
    "bpr": ["bpr", "recommenders", "sources", "negatives", "features"],
    "observation": ["observation", "recommenders", "sources", "negatives", "features"],
    "user_batch": ["user-batch", "recommenders", "sources", "features"],
    "sequence": ["sequences", "sources", "features"],
    "link": ["links"],
    "graph": ["graphs"],
    "neighbor": ["neighbors"],
    "itemset": ["itemsets"],
    "fever": ["fever"],
}


def keywords(name):
    return set(inspect.signature(WRITERS[name][0]).parameters)


def test_no_datamodule_is_left_out():
    assert {path.stem for path in (ROOT / "conf" / "datamodule").glob("*.yaml")} == set(PAGES)


@pytest.mark.parametrize("name", PAGES)
def test_the_config_has_exactly_the_keywords(name):
    with initialize_config_module("freshbatch.conf", version_base=None):
        config = compose("config", [f"datamodule={name}"])
    assert set(config.datamodule) - {"_target_"} == keywords(name)


@pytest.mark.parametrize("name", PAGES)
def test_the_manual_names_each_keyword(name):
    texts = [(ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8") for page in PAGES[name]]
    assert all(f"]({page}.md" in texts[0] for page in [*PAGES[name][1:], "cache-and-limits"])
    assert keywords(name) - set(re.findall(r"`(\w+)[`=]", "".join(texts))) == set()
