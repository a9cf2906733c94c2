"""Runs forward, backward and the optimiser as one CUDA graph. Only `CudaRecorder` needs a GPU."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

Batch = Sequence[Tensor]
Step = Callable[[], Tensor]

# This many ordinary steps precede a capture, to allocate Adam's state and cuBLAS's workspace.
WARM_UP_STEPS = 3
_KEPT_GRAPHS = 2  # one for full batches, and one for the short batch that ends an epoch


class CudaRecorder:
    """Warms up and captures on one side stream, as capture is not allowed on the default one."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def run(self, step: Step) -> Tensor:
        main = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                return step()
        finally:
            main.wait_stream(self._stream)

    def record(self, step: Step) -> tuple[Callable[[], None], Tensor]:
        """Return a function that replays `step`, and the tensor that each replay fills.

        Recording runs no kernel, so it does not train.
        """
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets a loader's thread go on pinning and copying batches.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            loss = step()
        return graph.replay, loss


def recorder_for(device: torch.device) -> CudaRecorder | None:
    return CudaRecorder(device) if device.type == "cuda" else None


@dataclass
class _GraphSlot:
    """The tensors that a graph reads at fixed addresses, and the graph once it is captured."""

    batch: Batch
    rates: list[Tensor]
    rates_held: list[float] = field(default_factory=list)
    steps: int = 0
    graph: tuple[Callable[[], None], Tensor] | None = None


class CapturedStep:
    """Trains on one batch at each call, with a graph for each shape that keeps coming.

    Args:
        loss: Computes the loss of a batch. It must not read from the device, or depend on Python
            values that change: a replay repeats its kernels and none of its Python.
        optimizer: A fused Adam or AdamW. Between steps it looks as in an ordinary run, so
            schedulers and checkpoints need not know.
    """

    def __init__(
        self, loss: Callable[[Batch], Tensor], optimizer: Optimizer, device: torch.device
    ) -> None:
        self._loss, self._optimizer, self._device = loss, optimizer, device
        self._recorder = recorder_for(device)
        self._slots: dict[object, _GraphSlot] = {}

    def __call__(self, batch: Batch) -> Tensor:
        if self._recorder is None:
            return self._train(batch)
        slot = self._slot_for(batch)
        for fixed, column in zip(slot.batch, batch, strict=True):
            fixed.copy_(column)
        rates = [group["lr"] for group in self._optimizer.param_groups]
        if rates != slot.rates_held:
            for fixed, rate in zip(slot.rates, rates, strict=True):
                fixed.fill_(rate)
            slot.rates_held = [float(rate) for rate in rates]

        if slot.graph is None:
            step = partial(self._train, slot.batch)
            slot.steps += 1
            if slot.steps <= WARM_UP_STEPS:
                with self._with_tensor_rates(slot.rates, capturable=False):
                    return self._recorder.run(step)
            with self._with_tensor_rates(slot.rates, capturable=True), _no_garbage_collection():
                slot.graph = self._recorder.record(step)
        replay, loss = slot.graph
        replay()
        return loss.clone()  # a callback may keep it

    def _train(self, batch: Batch) -> Tensor:
        # With no gradients to add to, a captured backward writes fresh ones in the graph's memory.
        self._optimizer.zero_grad(set_to_none=True)
        loss = self._loss(batch)
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=True)
        return loss.detach()

    def _slot_for(self, batch: Batch) -> _GraphSlot:
        key = (
            type(batch),
            *((column.shape, column.dtype) for column in batch),
            *self._captured_constants(),
        )
        if (slot := self._slots.pop(key, None)) is None:
            if len(self._slots) == _KEPT_GRAPHS:
                del self._slots[next(iter(self._slots))]  # the one unused for longest
            columns = [column.new_empty(column.shape) for column in batch]
            # CUDA's fused Adam reads a tensor rate as float32, whatever the weights are.
            rates = [
                torch.zeros((), dtype=torch.float32, device=self._device)
                for _ in self._optimizer.param_groups
            ]
            slot = _GraphSlot(getattr(batch, "_make", tuple)(columns), rates)
        self._slots[key] = slot
        return slot

    def _captured_constants(self) -> Iterator[object]:
        """Yield the settings and addresses that a graph holds. If one changes, we capture anew."""
        state = self._optimizer.state
        for group in self._optimizer.param_groups:
            yield tuple(group["betas"]), group["eps"], group["weight_decay"]
            for weight in group["params"]:
                yield weight.data_ptr(), weight.requires_grad
                yield from map(Tensor.data_ptr, state.get(weight, {}).values())

    @contextmanager
    def _with_tensor_rates(self, rates: list[Tensor], capturable: bool) -> Iterator[None]:
        """Give the optimiser learning rates that live on the device, for the length of a step.

        torch refuses to capture a step without `capturable`, and warns if it is set at other times.
        """
        groups = self._optimizer.param_groups
        own: list[dict[str, Any]] = [{key: g[key] for key in ("lr", "capturable")} for g in groups]
        try:
            for group, rate in zip(groups, rates, strict=True):
                group.update(lr=rate, capturable=capturable)
            yield
        finally:
            for group, settings in zip(groups, own, strict=True):
                group.update(settings)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pause the collector: freeing an earlier run's graph or pinned memory would void a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
