"""Tokenised texts, packed in two ragged levels, and their padded form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DataError
from .movable import Movable
from .offsets import starts_of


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
class PackedText(Movable):
    """Each text is a row of words, and each distinct word is a row of ids, stored once.

    Attributes:
        offsets: int64 [texts + 1], where each text starts in `words`, which is int32.
        word_offsets: int64 [distinct words + 1], where each word starts in the int32 `ids` and in
            the float32 `weights`.
        extents: int32 [texts, 2]: how many words padding keeps, and how many ids the longest has.
        pad_token: Set only if each word is a single token. Padded texts then have no axis of ids
            per word, and are filled with this token.
    """

    offsets: Tensor
    words: Tensor
    word_offsets: Tensor
    ids: Tensor
    extents: Tensor
    weights: Tensor | None = None
    pad_token: int | None = None

    @property
    def padded_axes(self) -> int:
        """A padded text has an axis of words and one of ids, or else a single axis of tokens."""
        return 2 if self.pad_token is None else 1

    @cached_property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """NumPy views of `offsets`, `words`, `word_offsets` and `ids`, for the CPU kernel."""
        return tuple(t.numpy() for t in (self.offsets, self.words, self.word_offsets, self.ids))

    def widths(self, rows: Tensor, sizes: list[int]) -> list[list[int]]:
        """The words, and the ids per word, to pad each batch of `rows` [n, ...] to.

        This waits for the device once.
        """
        extents = self.extents.index_select(0, rows.clamp(min=0).flatten()).cpu().numpy()
        starts = starts_of(np.array(sizes)) * rows.shape[1:].numel()
        widths: list[list[int]] = np.maximum.reduceat(extents, starts).clip(min=1).tolist()
        return widths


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
