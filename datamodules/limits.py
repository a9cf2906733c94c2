"""How much a file or a batch may ask for, and the refusal that names the option to lift it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields

from . import options
from .errors import DataError

MAX_LINE_BYTES = 1 << 24
MAX_BATCH_BYTES = 1 << 33
# The scores, or padded ids, of one evaluation batch of the default size.
EVAL_CELLS = 1 << 22
# The queries of a sparse one. Its scores are never held at once, so the catalogue does not count.
SPARSE_EVAL_ROWS = 2048

# Without `max_unpacked_bytes`. Text packs about 3 to 20 times, but small files can be very regular.
_ALWAYS_UNPACKED = 1 << 28
_EXPANSION = 100


@dataclass(frozen=True)
class Limits(options.Options):
    """docs/cache-and-limits.md describes each of them."""

    max_line_bytes: int = MAX_LINE_BYTES
    max_unpacked_bytes: int | None = None
    max_batch_bytes: int = MAX_BATCH_BYTES

    def check(self) -> None:
        """None stands for the default, and a float such as 1e9 for the whole number that it is."""
        for field in fields(self):
            given = vars(self)[field.name]
            size = int(given) if isinstance(given, float) and given.is_integer() else given
            size = field.default if size is None else options.whole_number(field.name, size, 1)
            object.__setattr__(self, field.name, size)

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Make these the `active` limits, so that no reader, however deep, can be left out."""
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def most_unpacked(self, packed_bytes: int) -> int:
        return self.max_unpacked_bytes or max(_ALWAYS_UNPACKED, _EXPANSION * packed_bytes)

    def check_unpacked(self, origin: str, size: int, packed_bytes: int) -> None:
        if size > (most := self.most_unpacked(packed_bytes)):
            raise DataError(
                f"{origin}: a file of {packed_bytes:,} bytes unpacks to {size:,} or more, above "
                f"the limit of {most:,}. If you trust it, raise max_unpacked_bytes."
            )

    def check_batch(self, size: int, batch: str, way_out: str) -> None:
        if size > self.max_batch_bytes:
            raise DataError(
                f"{batch} would take {size:,} bytes, above max_batch_bytes="
                f"{self.max_batch_bytes}. {way_out}, or raise max_batch_bytes."
            )

    def check_table(self, size: int, table: str, way_out: str) -> None:
        """Refuse a table that a count makes too large. A limit below the default is for batches."""
        if size > (most := max(self.max_batch_bytes, MAX_BATCH_BYTES)):
            raise DataError(
                f"{table} would take {size:,} bytes, above the limit of {most:,}. {way_out}, or "
                "raise max_batch_bytes above that size."
            )


_DEFAULT = Limits()
_ACTIVE = ContextVar("limits", default=_DEFAULT)


def active() -> Limits:
    return _ACTIVE.get()


def check_result(method: str, shape: Sequence[int], cell_bytes: int) -> None:
    """Refuse too large a call of a method that belongs to no DataModule, and so has no options."""
    # An empty result counts as one row, because its other axes are still numbered.
    if (size := cell_bytes * math.prod(max(1, length) for length in shape)) > MAX_BATCH_BYTES:
        raise DataError(
            f"{method} would take {size:,} bytes for a result of shape {list(shape)}, above the "
            f"limit of {MAX_BATCH_BYTES:,}. Ask for less in one call."
        )
