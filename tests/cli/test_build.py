"""How the command fills in a model's sizes, and the keys under which its callbacks store state."""

import lightning
import pytest
from omegaconf import OmegaConf

from freshbatch import DataError
from freshbatch.cli.build import build_model
from freshbatch.cli.checkpoints import SavedRun
from tests.cli.helpers import SMALL
from tests.helpers import run_cli


class Baskets(lightning.LightningDataModule):
    num_items = 5

    @property
    def num_users(self):
        return 3

    def num_examples(self):
        return 7


def optional_sizes(num_users, num_items, num_examples=None):
    return num_users, num_items, num_examples


def required_size(num_examples):
    return num_examples


def test_a_model_gets_the_datamodules_sizes_but_never_its_methods():
    def build(function):
        node = OmegaConf.create({"_target_": f"{__name__}.{function.__name__}"})
        return build_model(node, Baskets(), {})

    assert build(optional_sizes) == (3, 5, None)
    with pytest.raises(DataError, match="missing a required argument: 'num_examples'"):
        build(required_size)


def test_callbacks_store_their_state_under_the_released_keys(tmp_path):
    run_cli(tmp_path, *SMALL, "monitor=val/accuracy")
    saved = SavedRun(tmp_path / "checkpoints/last.ckpt")
    watched = "{'monitor': 'val/accuracy', 'mode': 'max'}"
    assert len(saved.callback_state("Recorder")["history"]["val/accuracy"]) == 1
    assert saved.callback_state(f"Keeper{watched}")["best_model_score"] is not None
    assert saved.callback_state(f"EarlyStopping{watched}")["wait_count"] == 0
