from freshbatch import BPRDataModule
from tests.helpers import run_cli


def test_online_retail_has_its_published_size(real_data):
    for name in ("interactions.csv.xz", "split"):
        summary = BPRDataModule(real_data / "online_retail" / name).summary()
        assert "4,334 users, 3,659 items, 266,221 pairs" in summary


def test_default_bpr_reaches_recboles_quality(real_data, tmp_path):
    metrics = run_cli(tmp_path, f"datamodule.source={real_data / 'online_retail/split'}")
    assert metrics["test/ndcg@10"] >= 0.116


def test_online_retails_ties_are_reported(real_data):
    datamodule = BPRDataModule(
        real_data / "online_retail/interactions.csv.xz", split="leave_last_out"
    )
    assert "91% of users have several pairs at their last timestamp" in datamodule.summary()
