"""Answers questions about a Trainer that Lightning has no direct public answer to."""

from types import SimpleNamespace
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy, ParallelStrategy

from .feature import Feature

START_METHOD = Feature(
    "A sweep cannot tell strategy=ddp from ddp_spawn, and runs with either. Use ddp_spawn, because "
    "under ddp each rank would run the whole sweep.",
    ("_start_method",),
)
LOOP_ERRORS = Feature(
    "Some mistakes in the Trainer's options end in a traceback rather than in one line.",
    ("lightning.pytorch.loops:",),
)
PREDICTIONS = Feature(
    "Every rank predicts for all the examples, rather than for its share of them.",
    ("predict_loop.predictions",),
)


def attached_trainer(module: LightningModule) -> Trainer | None:
    """The module's Trainer, or None if it has none, as under Fabric or in a plain loop."""
    if module.fabric is not None:  # `module.trainer` would be a stand-in that raises when used
        return None
    try:
        return module.trainer
    except RuntimeError:
        return None


def ranks_rerun_script(trainer: Trainer) -> bool:
    """Whether the strategy starts its other ranks by running the whole program again."""
    strategy: Any = trainer.strategy
    if isinstance(trainer.strategy, DDPStrategy):
        return START_METHOD.is_available(strategy) and strategy._start_method == "popen"
    return isinstance(strategy, ParallelStrategy)


def can_replace_predictions(trainer: Trainer) -> bool:
    loop = type(trainer.predict_loop)  # the property itself works only once there are loaders
    return PREDICTIONS.is_available(SimpleNamespace(predict_loop=loop))


def kept_predictions(trainer: Trainer) -> list[Any]:
    """The very list that `trainer.predict` will return, if `can_replace_predictions`."""
    return trainer.predict_loop.predictions


def is_loop_module(name: str) -> bool:
    """Whether the module called `name` holds one of the Trainer's loops."""
    return LOOP_ERRORS.is_available() and name.startswith("lightning.pytorch.loops.")
