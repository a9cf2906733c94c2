"""Tokenised texts, packed in two ragged levels, and their padded form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DataError
from .runs import INDEX_BYTES, Run


class PaddedText(NamedTuple):
    """Texts as ids, padded to the longest in the batch. An empty text is masked throughout.

    Attributes:
        ids: int64 [..., words, ids per word], or [..., tokens] from a Hugging Face tokenizer.
        mask: bool, shaped as `ids`, true at real entries. 0 is a real id too, so go by the mask.
        weight: float32, shaped as `ids`, if your own matrices hold values other than 1.

    Example:
        >>> text = PaddedText(torch.tensor([[[2, 2, 0]]]), torch.tensor([[[True, True, False]]]))
        >>> text.multi_hot(vocab_size=4)
        tensor([[[0., 0., 2., 0.]]])
    """

    ids: Tensor
    mask: Tensor
    weight: Tensor | None = None

    def multi_hot(self, vocab_size: int, sparse: bool = False) -> Tensor:
        """float32 [..., words, vocab_size]: how often each word holds each id.

        With a tokenizer's ids it is [..., vocab_size]. `sparse` gives a coalesced COO tensor,
        which waits for the device.
        """
        shape = (*self.ids.shape[:-1], vocab_size)
        values = self.mask.float() if self.weight is None else self.weight
        if (sparse or self.ids.is_cpu) and (self.ids >= vocab_size).any():
            raise DataError(f"These ids do not fit vocab_size={vocab_size}. Use the DataModule's.")
        if not sparse:
            return values.new_zeros(shape).scatter_add_(-1, self.ids, values)
        places = self.mask.nonzero()
        places[:, -1] = self.ids[self.mask]
        entries = places.T, values[self.mask]
        return torch.sparse_coo_tensor(*entries, shape, check_invariants=False).coalesce()


@dataclass(frozen=True)
class PackedText:
    """Each text is a row of words, and each distinct word is a row of ids, stored once.

    Attributes:
        offsets: int64 [texts + 1], into `words`, which is int32.
        word_offsets: int64 [distinct words + 1], into the int32 `ids` and the float32 `weights`.
        extents: int32 [texts, 2]: the words that padding keeps, and the ids of the longest.
        pad_token: None, unless each word is one token: then the last axis goes, and this pads.
    """

    offsets: Tensor
    words: Tensor
    word_offsets: Tensor
    ids: Tensor
    extents: Tensor
    weights: Tensor | None = None
    pad_token: int | None = None

    def to(self, device: torch.device) -> Self:
        tensors: dict[str, Any] = {
            name: value for name, value in vars(self).items() if torch.is_tensor(value)
        }
        return replace(self, **{name: value.to(device) for name, value in tensors.items()})

    @cached_property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return tuple(t.numpy() for t in (self.offsets, self.words, self.word_offsets, self.ids))

    def widths(self, rows: Tensor, sizes: list[int]) -> list[list[int]]:
        """What `pad` needs for each batch of `rows` [n, ...]. Waits for the device, once."""
        extents = self.extents.index_select(0, rows.clamp(min=0).flatten()).cpu().numpy()
        starts = (np.cumsum(sizes) - sizes) * rows.shape[1:].numel()
        return np.maximum.reduceat(extents, starts).clip(min=1).tolist()  # type: ignore[no-any-return]

    def pad(self, rows: Tensor, widths: list[int], compiled: bool) -> PaddedText:
        """The texts at `rows` [n, ...]. Row -1 is an empty text.

        `compiled` takes the CPU kernel, which gives the same as torch does.
        """
        if compiled and self.weights is None:
            return self._pad_compiled(rows.numpy(), widths)
        run = Run(np.array([len(rows)]), rows.device)
        return next(self._pad_run(rows, run, np.array([widths])))

    def pad_batches(
        self, rows: Tensor, sizes: list[int], compiled: bool, chunk_size: int
    ) -> Iterator[PaddedText]:
        """`pad` for each batch of `rows` [n, ...]. Waits for the device, once, for the widths."""
        widths, whole = self.widths(rows, sizes), Run(np.array(sizes), rows.device)
        if compiled and self.weights is None:  # one at a time, to be in the cache for its step
            yield from map(self._pad_compiled, whole.per_batch(rows.numpy()), widths)
            return
        table = np.array(widths)
        costs = whole.sizes * rows.shape[1:].numel() * table.prod(1) * INDEX_BYTES
        for batches, part, run in whole.parts(costs, chunk_size):
            yield from self._pad_run(rows[part], run, table[batches])

    def _pad_compiled(self, rows: NDArray[Any], widths: list[int]) -> PaddedText:
        shape = (*rows.shape, *(widths if self.pad_token is None else widths[:1]))
        ids, mask = np.empty(shape, np.int64), np.empty(shape, np.bool_)
        fill = self.pad_token or 0
        _pad_kernel()(self._arrays, rows.ravel(), *widths, fill, ids.ravel(), mask.ravel())
        return PaddedText(torch.from_numpy(ids), torch.from_numpy(mask))

    def _pad_run(self, rows: Tensor, run: Run, widths: NDArray[np.int64]) -> Iterator[PaddedText]:
        texts, flat = run.times(rows.shape[1:].numel()), rows.reshape(-1)
        words = texts.padding(*_spans(self.offsets, flat.clamp(min=0), flat >= 0), widths[:, :1])
        spans = _spans(self.word_offsets, words.gather(self.words), words.mask)
        cells = texts.times(widths[:, 0]).padding(*spans, widths[:, 1:])
        fields = [cells.gather(self.ids, self.pad_token or 0).long(), cells.mask]
        if self.weights is not None:
            fields.append(cells.gather(self.weights))
        shape = (*rows.shape[1:], *(widths.T if self.pad_token is None else widths.T[:1]))
        return map(PaddedText, *(run.split(field, *shape) for field in fields))


def _spans(offsets: Tensor, rows: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor]:
    """Where `rows` [n] start, and their lengths [n, 1], which are 0 unless `is_real`."""
    starts = offsets.index_select(0, rows)
    stops = offsets.index_select(0, rows + is_real)
    return starts, stops.sub_(starts).unsqueeze(1)


@cache
def _pad_kernel() -> Callable[..., None]:
    from .text_kernels import pad_texts  # Numba is slow to import

    return pad_texts


def text_extents(
    offsets: NDArray[np.int64], words: NDArray[Any], word_offsets: NDArray[np.int64], limit: int
) -> NDArray[np.int32]:
    """The `extents` of a PackedText that keeps at most `limit` words of a text."""
    lengths = np.diff(offsets)
    extents = np.zeros((len(lengths), 2), np.int32)
    extents[:, 0] = lengths.clip(max=limit)
    sizes = np.diff(word_offsets).astype(np.int32)[words]
    extents[lengths > 0, 1] = np.maximum.reduceat(sizes, offsets[:-1][lengths > 0])
    return extents
