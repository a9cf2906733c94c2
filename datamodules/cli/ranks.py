"""Supports training in several processes. Only the first rank prints and writes."""

import os
from pathlib import Path

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy, ParallelStrategy

from ..compat.trainer import ranks_rerun_script
from ..core.base import BaseDataModule
from ..core.evaluation import Stage, are_stock, shares_evaluation
from ..errors import DataError

TRAINER_KEYS = {"trainer.devices", "trainer.num_nodes", "trainer.strategy"}
_STAGES: tuple[Stage, ...] = ("val", "test", "predict")


def is_first() -> bool:
    """Whether this is rank 0. The launcher's variables tell us before there is a Trainer."""
    if "RANK" in os.environ:  # torchrun
        return os.environ["RANK"] == "0"
    names = ("LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK")
    return all(os.environ.get(name, "0") == "0" for name in names)


def overrides() -> list[str]:
    """Keep Hydra from making a folder and a log for each further rank."""
    if is_first():
        return []
    return ["hydra.run.dir=.", "hydra.output_subdir=null", "hydra.job_logging.root=null"]


def is_distributed(trainer: Trainer) -> bool:
    return isinstance(trainer.strategy, ParallelStrategy)


def are_spawned(trainer: Trainer) -> bool:
    """Whether this process starts all the ranks for each stage, and is none of them."""
    return isinstance(trainer.strategy, DDPStrategy) and not ranks_rerun_script(trainer)


def check_launch(trainer: Trainer) -> None:
    """Refuse a one-process Trainer under a launcher: each rank would train alone on all data."""
    started = os.environ.get("WORLD_SIZE", "1") if "RANK" in os.environ else "1"
    if not is_distributed(trainer) and (started != "1" or not is_first()):
        raise DataError(
            "A launcher has started several ranks, but the Trainer is set for one. Set "
            "trainer.strategy=ddp, and trainer.devices and trainer.num_nodes to match."
        )


def refuse_in_sweep(trainer: Trainer) -> None:
    if ranks_rerun_script(trainer):
        raise DataError(
            "A sweep cannot use strategy=ddp, whose ranks would each run the whole sweep. Set "
            "trainer.strategy=ddp_spawn, or trainer.devices=1."
        )


def can_share_evaluation(model: LightningModule, datamodule: LightningDataModule) -> bool:
    """Whether all ranks can validate, test and predict, and get the results of one process."""
    loaders = [f"{stage}_dataloader" for stage in _STAGES]
    is_ours = isinstance(datamodule, BaseDataModule) and are_stock(datamodule, loaders)
    return is_ours and all(shares_evaluation(model, stage) for stage in _STAGES)


def first_ranks_file(trainer: Trainer, path: Path | None) -> tuple[Path | None, bool]:
    """The first rank's `path`, and whether all ranks can read it. Another node may not."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return path, trainer.num_nodes == 1  # the ranks were spawned, and have ended
    path = trainer.strategy.broadcast(path)
    return path, trainer.strategy.reduce_boolean_decision(path is None or path.exists())


def end_process_group() -> None:
    """End the process group, so that the first rank goes on as a process on its own."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
