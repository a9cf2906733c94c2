"""Copies batches that were made on the host to the device, ahead of the step that needs them."""

import copy
import dataclasses
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from ..ops.devices import sparse_rows, to_device

Batch = TypeVar("Batch")
_BlockKey = tuple[int, torch.dtype]

# Batches are copied in groups of about this size. That is enough to saturate the bus, while the two
# groups that are on the device at any time take little of its memory.
_GROUP_BYTES = 1 << 24


def copied_ahead(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Yield the same batches on `device`, copying the next group while the current one is used.

    We copy the blocks of memory that the batches are views of, and rebuild the views on the device.
    A chunk of batches therefore costs one copy for each column, and a broadcast mask is not
    expanded.
    """
    arrived: Iterable[Batch] = ()
    for group in _groups(batches):
        group.send(device)
        yield from arrived
        arrived = group.receive(device)
    yield from arrived


def made_ahead(batches: Iterable[Batch]) -> Generator[Batch, None, None]:
    """Yield the same batches, and make each on another thread while the one before is in use."""
    iterator, end = iter(batches), object()
    with ThreadPoolExecutor(1, thread_name_prefix="freshbatch-ahead") as pool:
        coming: Future[Any] = pool.submit(next, iterator, end)
        while (batch := coming.result()) is not end:
            coming = pool.submit(next, iterator, end)
            yield batch


def map_tensors(batch: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Apply `function` to each dense tensor in `batch`, and to the parts of each sparse one."""
    if isinstance(batch, Tensor):
        return function(batch) if batch.layout == torch.strided else _map_sparse(batch, function)
    if isinstance(batch, tuple):
        fields = [map_tensors(field, function) for field in batch]
        return getattr(batch, "_make", tuple)(fields)
    if isinstance(batch, list):
        return [map_tensors(item, function) for item in batch]
    if isinstance(batch, dict):
        return {key: map_tensors(value, function) for key, value in batch.items()}
    if hasattr(batch, "_map"):
        return batch._map(function)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        mapped = copy.copy(batch)
        for field in dataclasses.fields(batch):  # this way also works if the class is frozen
            object.__setattr__(
                mapped, field.name, map_tensors(getattr(batch, field.name), function)
            )
        return mapped
    return batch


class _Group(Generic[Batch]):
    """Batches that are copied together, and the blocks of memory that they are views of."""

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self.blocks: dict[_BlockKey, Tensor] = {}
        self.size = 0
        self._sent: torch.cuda.Event | None = None

    def add(self, batch: Batch, blocks: dict[_BlockKey, Tensor]) -> None:
        self.batches.append(batch)
        for key in blocks.keys() - self.blocks.keys():
            whole = blocks[key].untyped_storage().nbytes() // blocks[key].itemsize
            self.blocks[key] = blocks[key].as_strided((whole,), (1,), 0)
            self.size += self.blocks[key].nbytes

    def send(self, device: torch.device) -> None:
        """Start copying the blocks. On CUDA this returns before the copy has finished."""
        if device.type != "cuda":
            self.blocks = {
                key: to_device(block, device, copy=True) for key, block in self.blocks.items()
            }
            return
        with torch.cuda.stream(stream := _side_stream(device)):
            # We need not keep the pinned blocks: torch reuses one only after its copy has finished.
            self.blocks = {
                key: block.pin_memory().to(device, non_blocking=True)
                for key, block in self.blocks.items()
            }
        self._sent = stream.record_event()

    def receive(self, device: torch.device) -> Iterator[Batch]:
        """Make the current stream wait for the copy, and yield the batches as views of it."""
        if self._sent is not None:
            stream = torch.cuda.current_stream(device)
            stream.wait_event(self._sent)
            for block in self.blocks.values():
                # Otherwise the side stream could reuse a freed block while a queued step reads it.
                block.record_stream(stream)
        for batch in self.batches:
            yield map_tensors(batch, self._view)

    def _view(self, tensor: Tensor) -> Tensor:
        block = self.blocks[_block_key(tensor)]
        return block.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _groups(batches: Iterable[Batch]) -> Iterator[_Group[Batch]]:
    """Collect batches into groups. A full group still accepts a batch that needs no new block."""
    group: _Group[Batch] = _Group()
    for batch in batches:
        blocks = _blocks(batch)
        if group.size >= _GROUP_BYTES and not blocks.keys() <= group.blocks.keys():
            yield group
            group = _Group()
        group.add(batch, blocks)
    if group.batches:
        yield group


def _blocks(batch: Any) -> dict[_BlockKey, Tensor]:
    """Find one tensor for each block of memory that `batch` is a view of."""
    found: dict[_BlockKey, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        found[_block_key(tensor)] = tensor
        return tensor

    map_tensors(batch, note)
    return found


def _block_key(tensor: Tensor) -> _BlockKey:
    return tensor.untyped_storage().data_ptr(), tensor.dtype


def _map_sparse(tensor: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    if tensor.layout == torch.sparse_coo:
        indices, values = function(tensor._indices()), function(tensor._values())
        return torch.sparse_coo_tensor(
            indices,
            values,
            tensor.shape,
            is_coalesced=tensor.is_coalesced(),
            check_invariants=False,
        )
    offsets, columns = function(tensor.crow_indices()), function(tensor.col_indices())
    return sparse_rows(offsets, columns, function(tensor.values()), tensor.shape)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
