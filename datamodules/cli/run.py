"""Carries out one run: it fits, tests the best checkpoint, predicts and reports."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning.pytorch import (
    Callback,
    LightningDataModule,
    LightningModule,
    Trainer,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import DDPStrategy
from lightning_utilities import is_overridden
from omegaconf import DictConfig

from ..core.evaluation import are_stock
from ..errors import DataError
from ..io.source_files import SourceFiles
from . import ranks, serving, settings
from .baselines import baseline_metrics
from .build import build_trainer
from .callbacks import TRAIN_LOSS, HistoryRecorder, OptimizerOverrides, ResumableEarlyStopping
from .checkpoints import SavedRun
from .isolation import quieten_lightning, quieten_storage
from .keeper import CheckpointKeeper
from .loggers import read_back_columns, tracked
from .paired import UserRecorder
from .plan import Plan
from .predictions import PredictionStreamer
from .progress import RunProgressBar
from .pruning import Bar, Pruner
from .queries import Query
from .report import Metrics, describe_run, optional, report, save_metrics
from .termination import SavesOnSigterm, passed_to_spawned_ranks
from .unusable_gpu import cpu_notice

log = logging.getLogger("freshbatch")

_ONE_PROCESS = {"devices": 1, "num_nodes": 1, "strategy": "auto", "sync_batchnorm": False}


@dataclass(frozen=True)
class RunResult:
    """What a run achieved. `score` is the monitored metric of the tested weights.

    Attributes:
        curve: In a search, the monitored metric at each validation.
        inputs: The files that the data was read from.
    """

    monitor: str
    mode: str
    score: float | None = None
    metrics: Metrics = field(default_factory=dict)
    checkpoint: Path | None = None
    curve: list[float | None] = field(default_factory=list)
    is_pruned: bool = False
    inputs: Collection[Path] = ()


def run(config: DictConfig, resume: Path | None = None, bar: Bar | None = None) -> RunResult:
    """A trial may `resume` from its own checkpoint, and in a search has a `bar` to clear."""
    quieten_lightning()
    if not ranks.is_first():
        log.setLevel(logging.ERROR)
    plan, datamodule = Plan.of(config), None
    plan = plan.resuming(resume) if resume and plan.config.fit else plan
    query, nothing = Query.of(plan.config), RunResult(plan.config.monitor, plan.config.mode)
    if not plan.in_sweep and (notice := cpu_notice(plan.config.trainer.get("accelerator"))):
        log.warning(notice)
    if serving.may_have_other_data(plan) and (datamodule := _if_same_data(plan)) is None:
        if serving.answers_by_id(plan, query):
            if ranks.is_first():
                serving.serve_by_id(plan, query)
            return nothing
        log.warning("The checkpoint was trained on other data, and is applied to this as it is.")
        plan = plan.on_other_data()
    job = _Run(plan, query, datamodule or plan.datamodule(), bar=bar)
    with job.tracked():
        if job.trains:
            job.fit()
        return job.finish() if ranks.is_first() or job.shares_evaluation else nothing


def _if_same_data(plan: Plan) -> LightningDataModule | None:
    """The config's DataModule, if it holds the data of the checkpoint."""
    try:
        datamodule: Any = plan.datamodule()
    except DataError:  # the source is read again, which reports any fault that still matters
        return None
    return datamodule if plan.saved and datamodule._fingerprint == plan.saved.fingerprint else None


class _Run:
    def __init__(
        self,
        plan: Plan,
        query: Query,
        datamodule: LightningDataModule,
        is_refit: bool = False,
        bar: Bar | None = None,
    ) -> None:
        """Build the run's parts, and check everything that can be checked before training."""
        self._plan, self._query, self._datamodule = plan, query, datamodule
        self._is_refit = is_refit
        self.config = config = plan.config
        self._folder, self._in_sweep = plan.folder, plan.in_sweep
        self._saved = saved = None if plan.has_other_data else plan.saved
        self._model = plan.model(datamodule)
        if plan.saved is None or plan.saved.config is None:  # a resumed run keeps its own
            settings.choose_monitor(config, plan.typed, self._model)
        self._stored_config = plan.stored_config
        has_weights = bool(list(self._model.parameters()))
        self.trains = config.fit and has_weights
        if saved:
            saved.check_fits(self._model)
        elif has_weights and not (config.fit or plan.has_other_data):
            raise DataError("fit=false needs trained weights. Pass ckpt_path=.")
        if config.predictions is not None:
            if not hasattr(datamodule, "write_predictions"):
                name = type(datamodule).__name__
                raise DataError(f"{name} writes no predictions. Leave that out.")
            # Our DataModules refuse a bad path here, rather than after training.
            getattr(datamodule, "_predictions_path", str)(config.predictions)
        query.check(self._model, datamodule)
        if config.get("refit"):
            _check_refit(plan)
        wants_val = config.trainer.get("limit_val_batches") != 0
        self._has_val = wants_val and self._can_run("val", "validation_step")
        self._has_test = config.test and self._can_run("test", "test_step")
        self._metrics: Metrics = {}
        self._pruner = Pruner(bar, config.monitor, self._folder) if bar and self.trains else None

        self._weights = saved.path if saved else None
        self._weights_to_load: Path | None = None
        self._recorder = HistoryRecorder(self._stored_config, config.monitor)
        self._keeper = CheckpointKeeper(self._folder / "checkpoints", config.monitor, config.mode)
        # A checkpoint's own settings may name devices that this machine lacks.
        asks_for_ranks = not self._in_sweep and bool(plan.typed & ranks.TRAINER_KEYS)
        can_share = ranks.can_share_evaluation(self._model, datamodule)
        uses_ranks = not is_refit and (self.trains or (asks_for_ranks and can_share))
        self._ranks: dict[str, Any] = {} if uses_ranks else _ONE_PROCESS
        # The config's loggers would mix a refit up with the first run.
        arguments = {"logger": CSVLogger(self._folder, "", "log")} if is_refit else {}
        self._trainer = self._build_trainer(**arguments)
        self.shares_evaluation = can_share and isinstance(self._trainer.strategy, DDPStrategy)
        if self._in_sweep:
            ranks.refuse_in_sweep(self._trainer)
        if uses_ranks:
            ranks.check_launch(self._trainer)
        if ranks.is_first():
            describe_run(self._folder, self._stored_config, self._trainer)

    def tracked(self) -> AbstractContextManager[None]:
        loggers = self._trainer.loggers if ranks.is_first() else []
        config = self._stored_config.values
        return tracked(loggers, config, self._folder, self._model, self._metrics)

    def fit(self) -> None:
        trainer, keeper = self._trainer, self._keeper
        saves_checkpoints = keeper in trainer.checkpoint_callbacks
        if not self._has_val and not self._is_refit:
            log.info("There is no validation set: nothing stops early, and the last epoch is kept.")
        if saves_checkpoints and ranks.is_first():
            keeper.start(self._saved)
        try:
            with passed_to_spawned_ranks(ranks.are_spawned(trainer)):
                trainer.fit(self._model, datamodule=self._datamodule, ckpt_path=self._weights)
        except (KeyboardInterrupt, SystemExit):
            self._name_last_checkpoint()
            raise
        quieten_storage()
        self._weights = keeper.checkpoint_to_test() if saves_checkpoints else None
        if ranks.is_distributed(trainer):
            self._weights, is_readable = ranks.first_ranks_file(trainer, self._weights)
            self.shares_evaluation &= is_readable
            if ranks.is_first() and saves_checkpoints and keeper.last.exists():
                # A spawned rank recorded the curves.
                state = SavedRun(keeper.last).callback_state(self._recorder.state_key)
                self._recorder.history = state.get("history", {})
            if not self.shares_evaluation:  # one process is then as quick, and exact for any metric
                ranks.end_process_group()
                if not ranks.is_first():
                    return
                self._ranks = _ONE_PROCESS
                self._trainer = self._build_trainer(logger=False)
        ends = [points[-1][0] for points in self._recorder.history.values()]
        if not hasattr(self._model, "solve"):
            log.info("Epochs trained: %g", round(max(ends, default=trainer.current_epoch), 2))

    def finish(self) -> RunResult:
        curve, is_pruned = self._pruner.outcome() if self._pruner else ([], False)
        config, files = self.config, getattr(self._datamodule, "_source_files", SourceFiles())
        if is_pruned:  # nobody wants its test, predictions or plots
            pick = max if config.mode == "max" else min
            score = pick((figure for figure in curve if figure is not None), default=None)
            self._metrics |= {} if score is None else {config.monitor: score}
            report(self._metrics, self._folder, self._weights)
        else:
            try:
                score = self._test_and_answer()
            except (KeyboardInterrupt, SystemExit):
                self._name_last_checkpoint()
                raise
        parts = self._metrics, self._weights, curve, is_pruned, files.read
        return RunResult(config.monitor, config.mode, score, *parts)

    def _name_last_checkpoint(self) -> None:
        keeper = self._keeper
        if self.trains and keeper in self._trainer.checkpoint_callbacks and keeper.last.exists():
            log.info("Resume with ckpt_path=%s", keeper.last)

    def _can_run(self, split: str, step: str) -> bool:
        has_batches = _has_batches(self._datamodule, split)
        if has_batches and not is_overridden(step, self._model, LightningModule):
            log.warning("The model has no %s, so the %s set is not used.", step, split)
            return False
        return has_batches

    def _test_and_answer(self) -> float | None:
        config, history = self.config, self._recorder.history  # loading weights replaces it
        metrics = self._metrics
        try:
            self._evaluate()
        finally:  # whatever has been measured is kept, and the checkpoint is named
            if ranks.is_first():
                report(metrics, self._folder, self._weights)
        score = metrics.get(config.monitor)
        losses = [loss for _, loss in history.get(TRAIN_LOSS, [])]
        finite = [loss for loss in losses if math.isfinite(loss)]
        if config.monitor == TRAIN_LOSS and finite:
            score = min(finite)
        if score is not None and not math.isfinite(score):
            raise DataError(f"{config.monitor} is {score}. Lower model.lr, and check the data.")
        if (losses and not finite) or not _is_finite(self._model):
            raise DataError("The loss or the weights are NaN. Lower model.lr, and check the data.")
        if len(finite) < len(losses):
            log.warning("The training loss became NaN in a later epoch. Try a lower model.lr.")
        if not config.get("refit"):
            self._write_answers()
        if self.shares_evaluation:
            ranks.end_process_group()
        if ranks.is_first() and config.get("refit"):
            self._refit()
        if ranks.is_first() and settings.wants_plots(config) and (config.fit or config.test):
            from .plots import plot_run

            plot_run(self._folder, self._datamodule, history, config.monitor, config.mode)
        return score

    def _evaluate(self) -> None:
        config, trainer = self.config, self._trainer
        self._weights_to_load = self._weights
        if self.shares_evaluation and self._weights:  # this process may take no part in the stages
            SavedRun(self._weights).load_weights_into(self._model)
        if self._has_val and (config.fit or config.test):
            self._keep(self._run_stage(trainer.validate, verbose=False))
        if not self._has_test:
            return
        self._keep(self._run_stage(trainer.test, verbose=False))
        with optional("A baseline"):
            for metrics in baseline_metrics(self._plan, self._datamodule, self._plain_trainer):
                self._keep([metrics])

    def _keep(self, results: Sequence[Mapping[str, float]]) -> None:
        """Save a stage's metrics at once, since the process may be killed in the next one."""
        self._metrics |= {key: own[key] for own in results for key in own}
        if ranks.is_first():
            save_metrics(self._metrics, self._folder)

    def _refit(self) -> None:
        """Train a new model on all the data, for as long as the tested weights were trained."""
        epochs = SavedRun(self._weights).epochs if self._weights else self._trainer.current_epoch
        plan = self._plan.refitting(max(1, epochs))
        log.info("Training again on all the data. Epochs: %d", max(1, epochs))
        job = _Run(plan, self._query, plan.datamodule(), is_refit=True)
        if job.trains:
            job.fit()
        if not _is_finite(job._model):
            raise DataError("The refitted weights are NaN. Lower model.lr, and check the data.")
        if job._weights:
            log.info("Refitted checkpoint: %s", job._weights)
        job._write_answers()

    def _write_answers(self) -> None:
        query, datamodule = self._query, self._datamodule
        if query.predictions is not None and not query.given:
            self._predict()
        if ranks.is_first() and (query.given or query.export is not None):
            model: Any = self._model
            if self._weights:
                SavedRun(self._weights).restore(model)
            model.to(self._trainer.strategy.root_device)._served_ids(datamodule)
            if query.given:
                query.answer(model, datamodule, datamodule._source_files)  # type: ignore[attr-defined]
            query.write_vectors(model, datamodule)

    def _predict(self) -> None:
        path, trainer, datamodule = self.config.predictions, self._trainer, self._datamodule
        if are_stock(datamodule, ["predict_dataloader"]):
            trainer.callbacks.append(PredictionStreamer(path))  # type: ignore[attr-defined]
            self._run_stage(trainer.predict, return_predictions=False)
        else:  # a user's own method may return several loaders, each with a list of results
            datamodule.write_predictions(self._run_stage(trainer.predict), path)  # type: ignore[attr-defined]
        log.info("Predictions: %s", path)

    def _run_stage(self, stage: Any, **arguments: Any) -> Any:
        """Validate, test or predict. The first stage loads the weights, and others keep them."""
        weights = self._weights_to_load
        if not self.shares_evaluation:  # spawned ranks end with their stage, and keep nothing
            self._weights_to_load = None
        if ranks.are_spawned(self._trainer):
            read_back_columns(self._trainer.loggers)
        results = stage(self._model, datamodule=self._datamodule, ckpt_path=weights, **arguments)
        quieten_storage()
        return results

    def _build_trainer(self, **arguments: Any) -> Trainer:
        config, wants = self.config, self.config.trainer.get
        callbacks: list[Callback] = [self._recorder]
        saves = wants("enable_checkpointing") is not False and not wants("fast_dev_run")
        callbacks += [SavesOnSigterm(self._keeper if saves else None)]
        callbacks += [self._pruner] if self._pruner else []
        if self._in_sweep:
            callbacks.append(UserRecorder(self._folder, config.monitor.replace("val", "test", 1)))
        if saves:
            callbacks.append(self._keeper)
        else:
            arguments["enable_checkpointing"] = False
        if wants("enable_progress_bar") is not False:
            callbacks.append(RunProgressBar(config.monitor, terminal_only=self._in_sweep))
        if self._saved:
            callbacks.append(OptimizerOverrides())
        if not self._has_val:
            arguments["limit_val_batches"] = 0
        elif config.patience is not None:
            watch = config.monitor, config.min_delta, config.patience
            callbacks.append(ResumableEarlyStopping(*watch, mode=config.mode, strict=False))
        return build_trainer(config, self._folder, callbacks, **self._ranks, **arguments)

    def _plain_trainer(self) -> Trainer:
        """One with no logger and no callback, which would take a baseline for the model."""
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        return build_trainer(self.config, self._folder, [], False, **self._ranks, **quiet)


def _check_refit(plan: Plan) -> None:
    datamodule = plan.refitting(1).datamodule()
    if _has_batches(datamodule, "val") or _has_batches(datamodule, "test"):
        raise DataError(
            f"refit=true needs all the data in training, but this {type(datamodule).__name__} "
            "keeps its source's split. Give it the data unsplit, or leave refit out."
        )


def _has_batches(datamodule: Any, split: str) -> bool:
    name = f"{split}_dataloader"
    return is_overridden(name, datamodule, LightningDataModule) and bool(
        getattr(datamodule, name)()
    )


def _is_finite(model: LightningModule) -> bool:
    return all(parameter.isfinite().all() for parameter in model.parameters())
