"""Splits texts into words, and words into letter trigrams (Huang et al. 2013)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..ops.offsets import offsets_of

# Combining marks count as letters, because Indic scripts write their vowels with them.
_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}]+"
# A longer word is cut into several. Otherwise a script that has no spaces would widen every batch.
_LONGEST_WORD = 32
_TEXTS_PER_BLOCK = 1 << 18
_CODE_POINT_BITS = 21


@dataclass(frozen=True)
class Words:
    """Texts as lower-case words. Text t is `lexicon[words[offsets[t]:offsets[t + 1]]]`."""

    offsets: NDArray[np.int64]
    words: NDArray[np.int32]
    lexicon: pa.LargeStringArray


def blocks_of(columns: Sequence[pa.LargeStringArray], size: int) -> Iterator[pa.LargeStringArray]:
    """Yield the texts of each column in turn, at most `size` at a time."""
    for texts in columns:
        for start in range(0, len(texts), size):
            yield texts.slice(start, size)


def split_words(columns: Sequence[pa.LargeStringArray]) -> Words:
    """Split the texts of all `columns` into words, and number the texts column after column."""
    lengths, encoded = [], []
    for texts in blocks_of(columns, _TEXTS_PER_BLOCK):
        spaced = pc.replace_substring_regex(pc.utf8_lower(texts), _BETWEEN_WORDS, " ")
        spaced = pc.replace_substring_regex(spaced, f"[^ ]{{{_LONGEST_WORD}}}", r"\0 ")
        pieces = pc.split_pattern(spaced, " ")
        is_word = pc.not_equal(pieces.flatten(), "")
        text_of_word = pc.list_parent_indices(pieces).filter(is_word).to_numpy()
        lengths.append(np.bincount(text_of_word, minlength=len(texts)))
        encoded.append(pieces.flatten().filter(is_word).dictionary_encode())
    unified = pa.chunked_array(encoded).unify_dictionaries()
    words = np.concatenate([chunk.indices.to_numpy() for chunk in unified.chunks])
    return Words(offsets_of(np.concatenate(lengths)), words, unified.chunk(0).dictionary)


def trigrams_of(
    lexicon: pa.LargeStringArray,
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]:
    """Split each word, written as "#word#", into letter trigrams.

    Returns:
        `offsets`, `numbers` and `codes`, such that the trigrams of word w are
            `codes[numbers[offsets[w]:offsets[w + 1]]]`. The codes are distinct. Each packs three
            code points into one integer, so that codes sort as their trigrams do.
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
    """Unpack a code of `trigrams_of` into its three characters."""
    points = (code >> _CODE_POINT_BITS * place for place in (2, 1, 0))
    return "".join(chr(point % (1 << _CODE_POINT_BITS)) for point in points)
