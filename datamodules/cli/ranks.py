"""Supports training in several processes. Only the first rank evaluates, prints and writes."""

import os

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import ParallelStrategy

from ..compat.trainer import ranks_rerun_script
from ..errors import DataError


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


def end_process_group() -> None:
    """End the process group, so that the first rank goes on as a process on its own."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
