"""How much a file or a batch may ask for, and the refusal that names the option to lift it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any, Self

from . import options
from .errors import DataError

MAX_LINE_BYTES = 1 << 24
MAX_BATCH_BYTES = 1 << 33
# The scores, or padded ids, of one evaluation batch of the default size.
EVAL_CELLS = 1 << 22

# Without `max_unpacked_bytes`. Text packs about 3 to 20 times, but small files can be very regular.
_ALWAYS_UNPACKED = 1 << 28
_EXPANSION = 100


@dataclass(frozen=True)
class Limits:
    """docs/cache-and-limits.md describes each of them."""

    max_line_bytes: int = MAX_LINE_BYTES
    max_unpacked_bytes: int | None = None
    max_batch_bytes: int = MAX_BATCH_BYTES

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From those that a constructor has. None is the default, and 1e9 is a whole number."""
        given = {field.name: arguments.get(field.name) for field in fields(cls)}
        sizes = {
            name: int(size) if isinstance(size, float) and size.is_integer() else size
            for name, size in given.items()
            if size is not None
        }
        return cls(**{name: options.whole_number(name, size, 1) for name, size in sizes.items()})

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


_ACTIVE: ContextVar[Limits | None] = ContextVar("limits", default=None)


def active() -> Limits:
    return _ACTIVE.get() or Limits()
