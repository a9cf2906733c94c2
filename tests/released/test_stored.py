"""Checkpoints of every format still open. Add a file for a new format, and never remake one."""

import pyarrow as pa
import pytest

from freshbatch import BPRDataModule
from freshbatch.models import LightGCN, MatrixFactorization

from .helpers import STORED, quiet_trainer


def datamodule():
    pairs = [(f"u{user}", f"i{(3 * user + step) % 20}") for user in range(8) for step in range(6)]
    user, item = zip(*pairs, strict=True)
    return BPRDataModule(pa.table({"user": user, "item": item}), batch_size=32, negatives="hard")


def test_format_1_resumes_mid_epoch_with_its_split_and_mined_negatives():
    model = MatrixFactorization.load_from_checkpoint(STORED / "format-1.ckpt")
    trainer = quiet_trainer(max_epochs=2)
    trainer.fit(model, datamodule=datamodule(), ckpt_path=STORED / "format-1.ckpt")
    assert trainer.global_step == 8
    assert model.items.weight[:3].flatten().tolist() == pytest.approx(
        [0.086268, 0.080167, 0.065849, 0.085667, -0.164836, 0.007806], abs=1e-5
    )


def test_format_2_serves_known_new_and_empty_users_with_no_data_module():
    model = LightGCN.load_from_checkpoint(STORED / "format-2.ckpt")
    lists = model.recommend(["u3", "new", "nobody"], k=2, data={"new": ["i4"]}).to_pydict()
    assert lists["item_id"] == ["i12", "i18", "i3", "i1", "i4", "i19"]
    assert lists["score"][:2] == pytest.approx([0.022107, 0.018373], abs=1e-5)
    assert model.item_ids.tolist() == datamodule().item_ids.tolist()
