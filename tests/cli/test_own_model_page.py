"""Follows docs/own-model.md in an empty folder, as a reader would."""

import json
import re
import shlex

from tests.cli.helpers import read_csv, run_process, status_of
from tests.conftest import ROOT

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/own-model.md").read_text(), re.S)


def test_the_pages_commands_run(tmp_path, monkeypatch):
    for code in (code for language, code in BLOCKS if language != "sh"):
        path = tmp_path / re.search(r"^# (\S+\.(py|yaml))$", code, re.M)[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
    train, *others = (shlex.split(code)[1:] for language, code in BLOCKS if language == "sh")
    done = run_process(tmp_path, *train)
    assert done.returncode == 0, done.stderr
    monkeypatch.chdir(tmp_path)
    assert [status_of(*command) for command in others] == [0, 0, 0]

    metrics = json.loads((tmp_path / "first/metrics.json").read_text())
    assert metrics["test/ndcg@10"] > metrics["popularity/test/ndcg@10"]
    assert read_csv(tmp_path / "grid/trials.csv")[-1]["difference"]
    assert len(read_csv(tmp_path / "search/trials.csv")) == 6
    assert list(read_csv(tmp_path / "top10.csv")[0]) == ["user_id", "rank", "item_id", "score"]
