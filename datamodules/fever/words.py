"""Texts as words, and words as letter trigrams (Huang et al. 2013)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..ops.offsets import offsets_of

# Marks are letters here: Indic scripts write their vowels with them.
_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}]+"
# Longer runs go on as a new word, so that scripts with no spaces do not widen every batch.
_LONGEST_WORD = 32
_TEXTS_PER_BLOCK = 1 << 18
_CODE_POINT_BITS = 21


@dataclass(frozen=True)
class Words:
    """Lower-case words. Text t is `lexicon[words[offsets[t]:offsets[t + 1]]]`."""

    offsets: NDArray[np.int64]
    words: NDArray[np.int32]
    lexicon: pa.LargeStringArray


def blocks_of(columns: Sequence[pa.LargeStringArray], size: int) -> Iterator[pa.LargeStringArray]:
    for texts in columns:
        for start in range(0, len(texts), size):
            yield texts.slice(start, size)


def split_words(columns: Sequence[pa.LargeStringArray]) -> Words:
    """The words of all the columns' texts in turn."""
    lengths, encoded = [], []
    for texts in blocks_of(columns, _TEXTS_PER_BLOCK):
        spaced = pc.replace_substring_regex(pc.utf8_lower(texts), _BETWEEN_WORDS, " ")
        spaced = pc.replace_substring_regex(spaced, f"[^ ]{{{_LONGEST_WORD}}}", r"\0 ")
        pieces = pc.split_pattern(spaced, " ")
        is_word = pc.not_equal(pieces.flatten(), "")
        owners = pc.list_parent_indices(pieces).filter(is_word).to_numpy()
        lengths.append(np.bincount(owners, minlength=len(texts)))
        encoded.append(pieces.flatten().filter(is_word).dictionary_encode())
    unified = pa.chunked_array(encoded).unify_dictionaries()
    words = np.concatenate([chunk.indices.to_numpy() for chunk in unified.chunks])
    return Words(offsets_of(np.concatenate(lengths)), words, unified.chunk(0).dictionary)


def trigrams_of(
    lexicon: pa.LargeStringArray,
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]:
    """The trigrams of each "#word#": offsets, into numbers, which point into distinct codes.

    A code holds three code points, so codes sort as their trigrams do.
    """
    offsets = offsets_of(pc.utf8_length(lexicon).to_numpy())
    blocks = [np.zeros(0, np.int64)]
    for words in blocks_of([lexicon], _TEXTS_PER_BLOCK):
        text = "#" + "#".join(words.to_pylist()) + "#"
        points = np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.int64)
        codes = (points[:-2] << _CODE_POINT_BITS | points[1:-1]) << _CODE_POINT_BITS | points[2:]
        blocks.append(codes[points[1:-1] != ord("#")])
    encoded = pa.array(np.concatenate(blocks)).dictionary_encode()
    return offsets, encoded.indices.to_numpy(), encoded.dictionary.to_numpy()


def spell_trigram(code: int) -> str:
    points = (code >> _CODE_POINT_BITS * place for place in (2, 1, 0))
    return "".join(chr(point % (1 << _CODE_POINT_BITS)) for point in points)
