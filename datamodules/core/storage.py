"""Where a DataModule's tables stay, on the training device or on the host, and how they move."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops, options
from ..errors import DataError
from ..io import sharing
from ..ops.devices import Form, lacks, substitutions
from . import transfer
from .copying import OwnState
from .epochs import Epoch
from .tables import map_tables

log = logging.getLogger("freshbatch.storage")

Storage = Literal["auto", "device", "host"]
_Table = TypeVar("_Table", bound=Tensor | ops.Ragged)
_Source = TypeVar("_Source")
_Moved = TypeVar("_Moved")

HOST = torch.device("cpu")
# Draws add an index of about the tables' size, and the model needs the other half.
_MOST_OF_FREE_MEMORY = 0.25
# A chunk is small enough for a CPU's allocator to reuse, and keeps an accelerator busy.
_CPU_CHUNK = 1 << 18
_ACCELERATOR_CHUNK = 1 << 22


@dataclass(frozen=True)
class DeviceOptions(options.Options):
    """Where and how batches are made. None of this changes what they hold."""

    device: str | torch.device | None
    storage: Storage
    chunk_size: int | None
    backend: ops.BackendName

    def check(self) -> None:
        options.optional_whole_number("chunk_size", self.chunk_size, 1)
        options.one_of("backend", self.backend, ops.BackendName)
        options.optional_device(self.device)
        options.one_of("storage", self.storage, Storage)


class Placement(OwnState):
    """The devices of one DataModule.

    Attributes:
        table_device: Where the tables are, and so where batches are made.
        batch_device: Where batches are handed out. It is None until the tables have been placed.
        description: A line that says where the tables are, and why.
        substitutions: What is delivered in another dtype or layout, because the device lacks it.
    """

    def __init__(self, given: DeviceOptions) -> None:
        self.options, self.requested_device = given, options.optional_device(given.device)
        self.table_device = HOST
        self.batch_device: torch.device | None = None
        self.description = ""
        self.substitutions: list[str] = []
        self._is_logged = True

    @property
    def backend(self) -> ops.Backend:
        return ops.get_backend(self.options.backend, self.table_device)

    @property
    def chunk_size(self) -> int:
        """How many examples of one id each are made at a time."""
        default = _CPU_CHUNK if self.table_device.type == "cpu" else _ACCELERATOR_CHUNK
        return self.options.chunk_size or default

    @property
    def has_narrowed_tables(self) -> bool:
        """Whether the tables may be on a device that holds them with less precision."""
        return bool(self.substitutions) and self.table_device != HOST

    def is_ready_for(self, device: torch.device) -> bool:
        return _with_index(device) == self.batch_device

    def place(
        self,
        device: torch.device,
        data: Iterable[Any],
        move: Callable[[torch.device], None],
        made_forms: set[Form],
    ) -> None:
        """Get ready to hand out batches on `device`.

        Args:
            data: The objects that hold the tables, whose size may keep them on the host.
            move: Moves the tables to the device that it is given.
            made_forms: The dtypes and layouts of batches that no table has.
        """
        device = _with_index(device)
        try:
            torch.empty(0, device=device)
        except (AssertionError, RuntimeError) as error:  # torch raises either, by device type
            raise DataError(f"device={str(device)!r} is not available: {error}") from error
        self.substitutions = _substitutions(device, data, made_forms)
        on_host, reason = _choose(self.options.storage, device, data)
        try:
            self._move_to(HOST if on_host else device, move)
        except torch.OutOfMemoryError as error:
            if self.options.storage != "auto":
                raise DataError(
                    f"The data does not fit on {device}. Set storage='host'."
                ) from error
            self._move_to(HOST, move)
            reason = f"storage='auto': {device} ran out of memory"
        self.batch_device = device
        copied = "" if self.table_device == device else f", and batches are copied to {device}"
        self.description = f"The tables are on {self.table_device}{copied} ({reason})"
        if self.substitutions:
            self.description += f". As {device.type} lacks it, {' and '.join(self.substitutions)}."
        self._is_logged = False

    def log_once(self) -> None:
        """Log where the tables are, unless that has been done since they were last placed."""
        if not self._is_logged:
            log.info(self.description)
        self._is_logged = True

    def moved(self, table: _Table) -> _Table:
        """`table` on the tables' device. A `Ragged` table also takes on the chosen back end."""
        if isinstance(table, ops.Ragged):
            return cast(_Table, replace(table.to(self.table_device), backend=self.options.backend))
        return cast(_Table, ops.to_device(table, self.table_device))

    def shared(
        self, step: str, source: _Source, move: Callable[[_Source], _Moved], settings: Any = None
    ) -> _Moved:
        """`move(source)`, or in a sweep the tables that an earlier trial made of that object."""
        key = self.options, settings
        return sharing.reused(step, source, key, lambda: move(source), self.table_device)

    def move_attributes(self, owner: object, names: Iterable[str]) -> None:
        """Move the tables in the attributes `names` of `owner`."""
        attributes = vars(owner)
        for name in attributes.keys() & set(names):
            attributes[name] = map_tables(attributes[name], self.moved)

    def order_on_host(self, epoch: Epoch, size: int, positions: range) -> NDArray[np.int64]:
        """Shuffle on the host, which has to know a batch's examples to work out its shape."""
        backend = ops.get_backend("torch" if self.options.backend == "torch" else "auto", HOST)
        return backend.permute(epoch.order(size), positions, HOST).numpy()

    def deliver(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Hand out batches that were made beside the tables, copying them if need be."""
        if self.batch_device in (None, self.table_device):
            return iter(batches)
        return transfer.copied_ahead(batches, self.batch_device)

    def _move_to(self, device: torch.device, move: Callable[[torch.device], None]) -> None:
        ops.get_backend(self.options.backend, device)  # refuses a wrong choice before training
        self.batch_device, self.table_device = None, device
        move(device)


def _with_index(device: torch.device) -> torch.device:
    """Plain "cuda" is the current GPU, which DDP changes after the data may have been set up."""
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return device


def _choose(storage: Storage, device: torch.device, tables: Iterable[Any]) -> tuple[bool, str]:
    """Whether `tables` stay on the host, and the reason in words."""
    if storage != "auto":
        return storage == "host", f"storage={storage!r}"
    if (free := free_bytes(device)) is None:
        return False, f"storage='auto': {device} has no memory apart from the host's"
    size, free = array_bytes(tables), free + array_bytes(sharing.kept_on(device))
    return (
        size > _MOST_OF_FREE_MEMORY * free,
        f"storage='auto': they take {size / 1e6:,.1f} MB of {free / 1e6:,.0f} MB free on {device}",
    )


def _substitutions(device: torch.device, data: Iterable[Any], made_forms: set[Form]) -> list[str]:
    if not lacks(device, torch.float64):  # this spares the search on a device that lacks nothing
        return []
    tensors = [array for array in _arrays_in(data) if isinstance(array, Tensor)]
    forms = made_forms | {t.dtype for t in tensors} | {t.layout for t in tensors}
    return substitutions(device, forms)


def free_bytes(device: torch.device) -> int | None:
    """This counts what torch has reserved but does not use, such as an earlier trial's memory."""
    if device.type != "cuda":
        return None
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


def array_bytes(roots: Iterable[Any]) -> int:
    """The size of the arrays and dense tensors in `roots`. A sparse one has no single block."""
    sizes: dict[int, int] = {}  # by address, as a tensor and an array can be one memory
    for array in _arrays_in(roots):
        if not isinstance(array, Tensor) or array.layout == torch.strided:
            address = array.data_ptr() if isinstance(array, Tensor) else array.ctypes.data
            sizes[address] = max(array.nbytes, sizes.get(address, 0))
    return sum(sizes.values())


def _arrays_in(roots: Iterable[Any]) -> Iterator[Tensor | NDArray[Any]]:
    """Find the arrays and tensors in `roots`, in their containers and in our own objects."""
    seen: set[int] = set()
    pending = list(roots)
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, options.Options):
            continue  # it holds the source as the user gave it, which never moves
        if isinstance(item, Tensor | np.ndarray):
            yield item
        elif isinstance(item, Mapping):
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
        elif type(item).__module__.startswith("freshbatch."):
            pending += getattr(item, "__dict__", {}).values()
