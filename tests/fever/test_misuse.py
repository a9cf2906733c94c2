import numpy as np
import pytest
import scipy.sparse
import torch
from lightning.pytorch import Trainer

from freshbatch import DataError
from freshbatch.fever.batches import FeverPrediction
from freshbatch.models.fever.retriever import LexicalBaseline
from tests.fever.helpers import claim, module, numbered_pages

CLAIMS = [claim(1, "About P1", ["P1"])]
ONE = torch.tensor([0])


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (None, "return_predictions"),
        ([FeverPrediction([0], [[1]])], "claim_index must be .* not list"),
        ([FeverPrediction(ONE, torch.tensor([[1.5]]))], "evidence_index must be .*float32"),
        ([FeverPrediction(ONE, torch.tensor([[1], [2]]))], r"evidence_index .*\[2, 1\]"),
        ([FeverPrediction(ONE, ONE[None], torch.tensor([0, 1]))], "verdict must be"),
    ],
)
def test_malformed_predictions(tmp_path, batches, message):
    with pytest.raises(DataError, match=message):
        module(CLAIMS).write_predictions(batches, tmp_path / "out.jsonl")


@pytest.mark.parametrize(
    ("matrix", "message"),
    [([[1], [1, 2]], "not list"), (scipy.sparse.csr_array(np.array([[1j]])), "complex")],
)
def test_malformed_matrices(matrix, message):
    features = {"claims": {1: matrix}, "evidence": {p["id"]: matrix for p in numbered_pages()}}
    with pytest.raises(DataError, match=message):
        module(CLAIMS, features=features).setup()


def test_ragged_indices():
    with pytest.raises(DataError, match="rows of one length"):
        module(CLAIMS).evidence_text([[0], [0, 1]])


@pytest.mark.filterwarnings("ignore:Total length")
def test_the_baseline_scores_nothing_on_blind_claims():
    datamodule = module(CLAIMS, test=[{"id": 9, "claim": "x"}])
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    assert trainer.test(LexicalBaseline(), datamodule) == []
