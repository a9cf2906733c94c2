import json
import statistics

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn import functional

from freshbatch import DataError, FeverDataModule
from freshbatch.fever.pretrained import from_pretrained
from freshbatch.fever.synthetic import synthetic_source
from freshbatch.models import CLSM, CrossEncoder, SharedTower, VerdictClassifier, fever_score
from tests.fever.helpers import claim, first, module, page
from tests.helpers import quiet_trainer, run_cli, same

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def run(folder, *overrides):
    quiet = "trainer.enable_progress_bar=false", "trainer.accelerator=cpu"
    return run_cli(folder, "datamodule=fever", *quiet, *overrides)


def test_the_default_run_reports_the_baseline_and_predicts(tmp_path, capsys):
    metrics = run(tmp_path, "trainer.max_epochs=2", f"predictions={tmp_path}/pages.jsonl")
    assert metrics["test/recall@5"] > 0.9
    assert metrics["lexical/test/recall@5"] > 0.9
    assert "synthetic" in capsys.readouterr().out
    lines = list(map(json.loads, (tmp_path / "pages.jsonl").read_text().splitlines()))
    assert [line["id"] for line in lines] == [c["id"] for c in synthetic_source()["test"]]
    assert {len(line["predicted_pages"]) for line in lines} == {20}
    assert SharedTower.load_from_checkpoint(tmp_path / "checkpoints" / "best.ckpt").scale


@pytest.mark.parametrize(
    "overrides",
    [
        "model=clsm model.channels=64 datamodule.mine_from=candidates",
        "model=shared_tower model.loss=pair datamodule.layout=pairs datamodule.one_hot=true",
    ],
)
def test_other_retrievers_learn(tmp_path, overrides):
    metrics = run(tmp_path, "trainer.max_epochs=2", "baseline=null", *overrides.split())
    assert metrics["test/recall@5"] > 0.7


def test_verdicts_are_learnt_and_the_file_scores_as_the_run_did(tmp_path):
    path = tmp_path / "verdicts.jsonl"
    metrics = run(tmp_path, "model=verdict", "trainer.max_epochs=3", f"predictions={path}")
    assert metrics["test/fever_score"] > 0.55
    scores = {f"test/{k}": v for k, v in fever_score(path, synthetic_source()["test"]).items()}
    assert scores == pytest.approx({key: metrics[key] for key in scores})


def test_the_bi_encoder(tmp_path):
    try:
        from_pretrained("AutoModel", MINILM, use_safetensors=True)
    except DataError as error:
        pytest.skip(f"{MINILM} cannot be had: {error}")
    limits = "+trainer.limit_train_batches=2", "datamodule.eval_candidates=5"
    metrics = run(tmp_path, "model=bi_encoder", "trainer.enable_checkpointing=false", *limits)
    assert metrics["test/recall@2"] > 0.7


def test_a_retrievers_pages_feed_the_verdict_which_stands_beside_the_majority(tmp_path):
    pages, verdicts = tmp_path / "pages.jsonl", tmp_path / "verdicts.jsonl"
    everything = "datamodule.predict_split=all", f"predictions={pages}"
    run(tmp_path / "retrieve", "trainer.max_epochs=1", "baseline=null", *everything)
    second = "model=verdict", f"datamodule.candidates={pages}", f"predictions={verdicts}"
    metrics = run(tmp_path / "verify", "trainer.max_epochs=3", *second)
    source = synthetic_source()
    assert metrics["test/fever_score"] > metrics["majority/test/fever_score"] + 0.1
    official = fever_score(verdicts, source["test"])["fever_score"]
    assert official == pytest.approx(metrics["test/fever_score"])
    commonest = statistics.mode(own["label"] for own in source["train"])
    share = statistics.mean(own["label"] == commonest for own in source["test"])
    assert metrics["majority/test/accuracy"] == pytest.approx(share)


def test_a_real_cross_encoder_learns_verdicts_and_its_checkpoint_loads(tmp_path):
    try:
        model = CrossEncoder(lr=2e-4, lr_decay=1.0)
    except DataError as error:
        pytest.skip(f"The cross-encoder cannot be had: {error}")
    pages = [page("Oslo", "Oslo is in Norway ."), page("Rome", "Rome is in Italy .")]
    claims = [
        claim(1, "Oslo is in Norway.", ["Oslo"]),
        claim(2, "Rome is in Spain.", ["Rome"], label="REFUTES"),
        claim(3, "Rome has a good zoo."),
    ]
    options = {"task": "verify", "with_text": True, "negatives": "top", "num_candidates": 2}
    datamodule = module(claims, pages, test=[c | {"id": -c["id"]} for c in claims], **options)
    torch.manual_seed(0)
    trainer = quiet_trainer(max_epochs=25, limit_val_batches=0)
    trainer.fit(model, datamodule=datamodule)
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    loaded = CrossEncoder.load_from_checkpoint(tmp_path / "a.ckpt")
    (scores,) = trainer.test(loaded, datamodule=datamodule, verbose=False)
    assert scores["test/fever_score"] == 1


def test_clsm_is_a_convolution_over_multi_hot_words():
    datamodule = FeverDataModule(batch_size=1)
    text, model = (
        first(datamodule.train_dataloader()).claim,
        CLSM(datamodule.vocab_size, channels=5),
    )
    tower = model.claim_tower
    kernel = tower.filters.view(-1, 3, 5).permute(2, 0, 1)
    windows = functional.conv1d(
        text.multi_hot(datamodule.vocab_size).mT, kernel, tower.bias, padding=1
    )
    torch.testing.assert_close(tower(text), tower.semantic(windows.tanh().amax(2)).tanh())


@pytest.mark.parametrize("kind", [SharedTower, CLSM, VerdictClassifier])
def test_padding_and_empty_texts_change_no_score(kind):
    claims = [claim(n, text, ["A"]) for n, text in enumerate(["a b", "", "a much longer claim"])]
    pages = [page("A"), page("?"), page("A_longer_title")]
    alone, together = (module(claims, pages, num_candidates=3, batch_size=n) for n in (1, 3))
    model, batch = kind(alone.vocab_size), first(together.train_dataloader())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    scores = model.score(batch.claim, batch.evidence)
    singly = [model.score(one.claim, one.evidence) for one in alone.train_dataloader()]
    torch.testing.assert_close(scores, torch.cat(singly), atol=1e-4, rtol=1e-4)
    scores.sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_a_resume_in_a_mined_epoch_gives_the_same_weights(tmp_path):
    def fit(checkpoint=None, **options):
        datamodule = FeverDataModule(negatives="mined", batch_size=256)
        torch.manual_seed(0)
        model = SharedTower(datamodule.vocab_size, dim=16)
        trainer = quiet_trainer(max_epochs=3, limit_val_batches=0, **options)
        trainer.fit(model, datamodule=datamodule, ckpt_path=checkpoint)
        return model.state_dict().values()

    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=6, save_top_k=-1)
    whole = fit(callbacks=[saver], enable_checkpointing=True)
    assert same(whole, fit(tmp_path / "step=6.ckpt"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("datamodule.task=verify", "model=verdict"),
        ("datamodule.layout=pairs", "loss='pair'"),
        ("model=verdict datamodule.task=retrieve", "task='verify'"),
        ("model=verdict datamodule.negatives=mined datamodule.mine_from=corpus", "cannot mine"),
    ],
)
def test_mismatches_say_what_to_set(tmp_path, overrides, message):
    with pytest.raises(SystemExit, match=message):
        run(tmp_path, *overrides.split())


def test_the_real_subset_is_ranked_better_than_by_tf_idf(real_data, tmp_path):
    metrics = run(tmp_path, f"datamodule.source={real_data / 'fever'}")
    assert metrics["test/recall@1"] >= 0.82
    assert metrics["test/recall@5"] >= 0.92
    assert metrics["lexical/test/recall@1"] == pytest.approx(0.714, abs=0.01)
