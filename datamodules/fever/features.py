"""Turns texts into feature ids: letter trigrams, a tokenizer's tokens, or the user's matrices.

In each case the texts of the evidence come first, and those of the claims follow.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from numpy.typing import NDArray

from ..core.ids import Ids
from ..core.words import Words, blocks_of, spell_trigram, trigrams_of
from ..errors import DataError
from ..io.cache import key_of
from ..limits import EVAL_CELLS
from ..ops.offsets import offsets_of
from ..ops.packed_text import PackedText, text_extents
from .pretrained import from_pretrained
from .readers.pages import find_titles, to_nfc
from .tables import Claims, Corpus

UNKNOWN = "<unknown>"
_TEXTS_PER_CALL = 1 << 13
# This replaces EVAL_CELLS for a tokenizer's ids, because a transformer spends far more on each.
_MOST_TOKENS = 1 << 16


@dataclass(frozen=True)
class Features:
    """The arrays of a `PackedText`, on the host.

    A text is a list of words, and a word is a list of feature ids.

    Attributes:
        offsets: The offsets of each text in `words`.
        word_offsets: The offsets of each distinct word in `ids` and `weights`.
        weights: Empty if every weight is 1.
        identity: A digest that changes whenever the meaning of the ids does.
        vocabulary: The trigram of each id, if a vocabulary was fitted.
        texts_cut: How many texts the tokenizer truncated.
    """

    offsets: NDArray[np.int64]
    words: NDArray[np.int32]
    word_offsets: NDArray[np.int64]
    ids: NDArray[np.int32]
    weights: NDArray[np.float32]
    vocab_size: int
    identity: str
    vocabulary: list[str] | None = None
    pad_token: int | None = None
    texts_cut: int = 0

    def texts_per_batch(self, widest: Sequence[int]) -> int:
        """How many texts to encode at once, if they are padded to the `widest` words and ids."""
        cells = EVAL_CELLS if self.pad_token is None else _MOST_TOKENS
        return max(1, cells // (widest[0] * widest[1]))

    def packed(self, max_length: int) -> PackedText:
        extents = text_extents(self.offsets, self.words, self.word_offsets, max_length)
        arrays = self.offsets, self.words, self.word_offsets, self.ids, extents
        offsets, words, word_offsets, ids, sizes = map(torch.from_numpy, arrays)
        weights = torch.from_numpy(self.weights) if len(self.weights) else None
        return PackedText(offsets, words, word_offsets, ids, sizes, weights, self.pad_token)


_NO_WEIGHTS = np.zeros(0, np.float32)


def trigram_features(
    words: Words, fitted_texts: int, size: int, hashed: bool, kept: Ids | None = None
) -> Features:
    """Give each trigram an id below `size`.

    If `hashed` is true, the id is a hash. Otherwise the commonest trigrams of the first
    `fitted_texts` texts get the ids from 1 on, and all other trigrams get 0. A `kept` vocabulary
    stays whole, whatever `size` is, and the commonest new trigrams follow it.
    """
    word_offsets, numbers, codes = trigrams_of(words.lexicon)
    vocabulary = None
    if hashed:
        hashes = [zlib.crc32(spell_trigram(code).encode()) % size for code in codes.tolist()]
        id_of = np.array(hashes, np.int32)
    else:
        fitted = words.words[: words.offsets[fitted_texts]]
        uses = np.repeat(np.bincount(fitted, minlength=len(words.lexicon)), np.diff(word_offsets))
        counts = np.bincount(numbers, uses, len(codes))
        vocabulary, id_of = [UNKNOWN], np.zeros(len(codes), np.int32)
        if kept is not None:
            vocabulary = kept.to_numpy().tolist()
            id_of[:] = kept.indices_of(map(spell_trigram, codes.tolist())).clip(min=0)
            counts[id_of > 0] = 0
        room = max(0, min(size - len(vocabulary), int(np.count_nonzero(counts))))
        added = np.lexsort((codes, -counts))[:room]
        id_of[added] = np.arange(len(vocabulary), len(vocabulary) + room)
        vocabulary = [*vocabulary, *map(spell_trigram, codes[added].tolist())]
        size = len(vocabulary)
    arrays = words.offsets, words.words, word_offsets, id_of[numbers], _NO_WEIGHTS
    return Features(*arrays, size, key_of("trigrams", size, vocabulary), vocabulary)


def load_tokenizer(tokenizer: Any) -> tuple[Any, str]:
    """Return a Hugging Face tokenizer, and a digest of the rules by which it splits text.

    `tokenizer` is the tokenizer itself, or its name or folder.
    """
    if not callable(tokenizer):
        tokenizer = from_pretrained("AutoTokenizer", tokenizer)
    if not hasattr(tokenizer, "get_vocab") or not callable(tokenizer):
        raise DataError(
            "tokenizer must be a Hugging Face tokenizer, or its name or folder, "
            f"not {type(tokenizer).__name__}."
        )
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        # Each call of the tokenizer changes these two settings, so the digest leaves them out.
        rules = json.loads(backend.to_str()) | {"truncation": None, "padding": None}
    else:
        rules = [tokenizer.get_vocab(), repr(sorted(tokenizer.init_kwargs.items()))]
    settings = type(tokenizer).__name__, tokenizer.truncation_side, tokenizer.pad_token_id
    return tokenizer, key_of(rules, settings, tokenizer.model_max_length)


def token_features(
    columns: Sequence[pa.LargeStringArray], tokenizer: Any, identity: str, max_length: int
) -> Features:
    """Tokenize the texts of all `columns`. Each token is stored as a word that has one id."""
    limit = min(max_length, tokenizer.model_max_length)
    if limit <= tokenizer.num_special_tokens_to_add():
        raise DataError(f"max_length={max_length} leaves no room beside the special tokens.")
    lengths, tokens, cut = [], [], 0
    for block in blocks_of(columns, _TEXTS_PER_CALL):
        texts = block.to_pylist()
        # Allowing one token too many reveals the texts that are too long. Only those are
        # tokenized again, at the real limit.
        rows = tokenizer(texts, truncation=True, max_length=limit + 1)["input_ids"]
        if too_long := [at for at, row in enumerate(rows) if len(row) > limit]:
            truncated = tokenizer([texts[at] for at in too_long], truncation=True, max_length=limit)
            for at, row in zip(too_long, truncated["input_ids"], strict=True):
                rows[at] = row
        cut += len(too_long)
        rows = [row if text.strip() else [] for text, row in zip(texts, rows, strict=True)]
        lengths.append(np.array([len(row) for row in rows]))
        tokens.append(np.fromiter(chain.from_iterable(rows), np.int32))
    size = max(tokenizer.get_vocab().values()) + 1
    packed = offsets_of(np.concatenate(lengths)), np.concatenate(tokens)
    one_id_per_token: tuple[Any, Any, Any] = (
        offsets_of(np.ones(size, np.int64)),
        np.arange(size, dtype=np.int32),
        _NO_WEIGHTS,
    )
    return Features(
        *packed, *one_id_per_token, size, identity, None, tokenizer.pad_token_id or 0, cut
    )


def matrix_features(given: Mapping[Any, Any], corpus: Corpus, claims: Claims) -> Features:
    """Pack the user's own features, given as {"claims": {id: matrix}, "evidence": {id: matrix}}.

    Each matrix is a SciPy sparse [words, vocabulary]. A claim's key may also be its text, and a
    page's any spelling of its title.
    """
    if set(given) != {"claims", "evidence"} or not all(
        isinstance(part, Mapping) for part in given.values()
    ):
        raise DataError(
            "Your own features must be {'claims': {id: matrix}, 'evidence': {id: matrix}}."
        )
    matrices: list[Any] = []
    wanted = {"evidence": corpus.ids(np.arange(len(corpus))), "claims": claims.original_ids()}
    for side, ids in wanted.items():
        by_id = {_matrix_key(key): matrix for key, matrix in given[side].items()}
        by_id = _by_other_names(by_id, side, corpus, claims) | by_id
        if absent := [key for key in ids if _matrix_key(key) not in by_id]:
            raise DataError(
                f"features[{side!r}] has no matrix for {absent[0]!r} (ids affected: "
                f"{len(absent):,}). For an empty text give one with no rows."
            )
        for key in ids:
            matrix = by_id[_matrix_key(key)]
            is_matrix = getattr(matrix, "ndim", 0) == 2 and scipy.sparse.issparse(matrix)
            if not is_matrix or (matrices and matrix.shape[1] != matrices[0].shape[1]):
                raise DataError(
                    f"features[{side!r}][{key!r}] must be a SciPy sparse [words, vocabulary] "
                    f"matrix as wide as the others, not {type(matrix).__name__} "
                    f"{list(getattr(matrix, 'shape', []))}."
                )
            matrices.append(matrix.tocsr())
    stacked = scipy.sparse.vstack(matrices, format="csr")
    if np.iscomplexobj(stacked.data):
        raise DataError("Your own features hold complex numbers. Give real ones.")
    stacked = stacked.astype(np.float32)
    stacked.sum_duplicates()
    stacked.eliminate_zeros()
    if not np.isfinite(stacked.data).all():
        raise DataError("Your own features hold NaN or infinity. Mend those matrices.")
    rows, size = map(int, stacked.shape)
    return Features(
        offsets_of([matrix.shape[0] for matrix in matrices]),
        np.arange(rows, dtype=np.int32),
        stacked.indptr.astype(np.int64),
        stacked.indices.astype(np.int32),
        _NO_WEIGHTS if (stacked.data == 1).all() else stacked.data,
        size,
        key_of("matrices", size),
    )


def _by_other_names(
    given: dict[Any, Any], side: str, corpus: Corpus, claims: Claims
) -> dict[Any, Any]:
    """The matrices that are keyed by a claim's text or by a title, under their ids."""
    by_name = {key.strip(): matrix for key, matrix in given.items() if isinstance(key, str)}
    if side == "claims":
        texts = zip(claims.ids.to_pylist(), map(str.strip, claims.texts.to_pylist()), strict=True)
        return {id_: by_name[text] for id_, text in texts if text in by_name}
    pages = sorted(find_titles(set(by_name), corpus).items())
    return {corpus.page_ids[page].as_py(): by_name[name] for name, page in pages if page >= 0}


def _matrix_key(key: Any) -> Any:
    """Normalise an id, so that neither its type nor its Unicode form affects a look-up."""
    return tuple(map(_matrix_key, key)) if isinstance(key, tuple) else to_nfc(str(key))
