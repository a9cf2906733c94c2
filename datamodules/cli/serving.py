"""Applies a checkpoint to a source that it was not trained on."""

import logging
from typing import Any

from ..core.base import BaseDataModule
from ..errors import DataError
from ..links.datamodule import LinkDataModule
from ..recsys.histories import Histories
from ..recsys.user_item import UserItemDataModule
from .build import build_trainer, constructor_of
from .overrides import exists
from .plan import Plan
from .queries import Query
from .report import describe_run, report

log = logging.getLogger("freshbatch")


def may_have_other_data(plan: Plan) -> bool:
    """Whether the run asks for something that does not need the checkpoint's own data."""
    config, kind = plan.config, constructor_of(plan.config.datamodule).func
    if plan.saved is None or plan.saved.fingerprint is None or config.fit or config.get("refit"):
        return False
    if not (isinstance(kind, type) and issubclass(kind, BaseDataModule)):
        return False
    if not hasattr(constructor_of(config.model).func, "take_ids"):  # nothing would check its ids
        return False
    has_new_source = any(key.startswith("datamodule.source") for key in plan.typed)
    has_output = config.predictions is not None or config.get("export") is not None
    can_test = "ids" in config.datamodule and not _ranks_lists(plan)
    knows_ids = "ids" in config.datamodule or kind.__module__.startswith("freshbatch.")
    return knows_ids and (has_output or (can_test and has_new_source))


def answers_by_id(plan: Plan, query: Query) -> bool:
    """Whether the model's own methods answer. Otherwise a Trainer predicts, as on its own data."""
    return (
        _ranks_lists(plan)
        or bool(query.given)
        or (query.predictions is None and not plan.config.test)
    )


def _ranks_lists(plan: Plan) -> bool:
    return issubclass(
        constructor_of(plan.config.datamodule).func, UserItemDataModule | LinkDataModule
    )


def serve_by_id(plan: Plan, query: Query) -> None:
    """Write the lists and vectors of a checkpoint. The new source is not split, nor trained on."""
    assert plan.saved is not None
    if plan.config.test:
        log.warning(
            "The checkpoint was trained on other data, so it is not tested: its training may have "
            "seen what is held out here."
        )
    model = plan.on_other_data().model(None)
    query.check(model)
    trainer = build_trainer(plan.config, plan.folder, [], logger=False, devices=1, strategy="auto")
    describe_run(plan.folder, plan.stored_config, trainer)
    model.to(trainer.strategy.root_device)
    datamodule = plan.unloaded_datamodule(ids=None)
    if isinstance(datamodule, UserItemDataModule):
        data: Any = _histories_of(datamodule)
        model = _with_features(model, datamodule, plan)
    elif not isinstance(datamodule, LinkDataModule):  # a retriever needs only the corpus
        data = datamodule._source_options.source
    else:
        unsplit = {"split": "none", "num_negatives": 0, "corrupt": "tail", "reciprocal": False}
        data = datamodule = plan.unloaded_datamodule(ids=None, **unsplit)
        datamodule._ensure_loaded()
    if query.predictions is not None:
        query.answer(model, data, datamodule._source_files)
    query.write_vectors(model, data)
    report({}, plan.folder, plan.saved.path)


def _with_features(model: Any, datamodule: UserItemDataModule[Any], plan: Plan) -> Any:
    """A checkpoint holds its run's features, so a file of them that is gone does no harm."""
    sources = {
        f"{side}_features": source
        for side, source in datamodule._data_options.features.sources.items()
        if f"datamodule.{side}_features" in plan.typed
        or not isinstance(source, str)
        or exists(source)
    }
    if not sources or not hasattr(model, "with_features"):
        return model
    with datamodule._source_files.recording(), datamodule._source_options.limits.enforced():
        return model.with_features(**sources)


def _histories_of(datamodule: UserItemDataModule[Any]) -> Histories:
    """Read the source without loading it, as it need not be fit to train on."""
    given, reading = datamodule._source_options, datamodule._reading_options()
    with datamodule._source_files.recording(), given.limits.enforced():
        histories = Histories.of_source(given.source, reading)
    if len(histories.pairs) == 0:
        raise DataError(f"{given.source} holds no user-item pairs.")
    return histories
