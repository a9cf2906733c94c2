"""Builds and tests the models whose metrics stand beside those of the run's own."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule, Trainer, seed_everything
from omegaconf import OmegaConf

from ..errors import DataError
from ..fever.datamodule import FeverDataModule
from ..io import sharing
from ..recsys.user_item import UserItemDataModule
from . import ranks
from .build import build_model
from .plan import Plan
from .report import Metrics

log = logging.getLogger("freshbatch")

# Up to these sizes, `strong_baselines=auto` adds at most about half a minute on two cores.
_QUICK_ITEMS, _QUICK_PAIRS, _QUICK_IDS = 8_000, 2_000_000, 100_000


def baseline_metrics(
    plan: Plan, datamodule: LightningDataModule, new_trainer: Callable[[], Trainer]
) -> Iterator[Metrics]:
    """Yield each baseline's test metrics, under keys such as popularity/test/ndcg@10."""

    def test(name: str, model: LightningModule) -> Metrics:
        # A Trainer remembers how a model has logged, and refuses a second that logs otherwise.
        results = new_trainer().test(model, datamodule=datamodule, verbose=False)
        return {f"{name}/{key}": own[key] for own in results for key in own}

    for name, model in _baselines(plan, datamodule, new_trainer):
        is_ours = all(type(own).__module__.startswith("freshbatch.") for own in (model, datamodule))
        is_counted = is_ours and type(model).__name__ == "Popularity"
        if is_counted and isinstance(datamodule, UserItemDataModule):
            # It is the same for all the trials of a sweep that evaluate on the same tables.
            settings = type(datamodule), datamodule._data_options, model.hparams
            key = *settings, datamodule.eval_batch_size, plan.config.trainer
            yield sharing.reused(name, datamodule._evaluation, key, partial(test, name, model))
        else:
            yield test(name, model)


def _baselines(
    plan: Plan, datamodule: LightningDataModule, new_trainer: Callable[[], Trainer]
) -> Iterator[tuple[str, LightningModule]]:
    """Yield each one's name and its model, which is ready to be tested."""
    config = plan.config
    if config.baseline:
        yield config.baseline.name, build_model(config.baseline.model, datamodule, {})
    wanted = config.get("strong_baselines", False)
    gives_verdicts = isinstance(datamodule, FeverDataModule) and datamodule._corpus_options.verifies
    if gives_verdicts and not plan.in_sweep and config.monitor.endswith("fever_score"):
        node = OmegaConf.create({"_target_": "freshbatch.models.fever.verdict.MajorityVerdict"})
        yield "majority", build_model(node, datamodule, {})
    is_usual = wanted == "auto" and config.baseline and not plan.in_sweep
    if not isinstance(datamodule, UserItemDataModule) or not (wanted is True or is_usual):
        return
    users, items = datamodule.num_users, datamodule.num_items
    has_few_pairs = len(datamodule._split_log.splits["train"]) <= _QUICK_PAIRS
    is_quick = {"EASE": items <= _QUICK_ITEMS, "ALS": users + items <= _QUICK_IDS}
    for name in is_quick:
        if config.model._target_ == (target := f"freshbatch.models.{name}"):
            continue
        if wanted == "auto" and not (is_quick[name] and has_few_pairs):
            log.info("%s would take a while on this data. strong_baselines=true adds it.", name)
            continue
        seed_everything(config.seed, verbose=False)  # so that all ranks find the same solution
        node = OmegaConf.create({"_target_": target, "k": config.model.get("k", 10)})
        trainer = new_trainer()
        try:
            model: Any = build_model(node, datamodule, {})
            # A process that has yet to spawn its ranks must not touch their devices.
            model.to("cpu" if ranks.is_distributed(trainer) else trainer.strategy.root_device)
            model.solve(datamodule)
        except DataError as error:
            log.warning("%s is left out of the table. %s", name, error)
        else:
            yield name.lower(), model
