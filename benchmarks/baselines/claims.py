"""Stock DataLoaders for claims and their evidence. They get everything tokenised in advance."""

import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse
import torch
from leaks import labelled_zero
from synthetic import Pairs
from timing import Turns
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from baselines import plain
from baselines.stock import time_loader

BATCH_SIZE, CANDIDATES = 64, 10
_DENSE_WIDTH = 29_244
_MOST_POSITIVES = 4

Padding = Literal["words", "flat", "dense"]


@dataclass(frozen=True)
class Tokenised:
    """Texts are arrays [words, trigrams], with -1 after a short word.

    Attributes:
        claims: The index, the text and the gold pages of some or all training claims.
        forms: The tensors in our batches of those claims.
        scale: All training claims over those that are here.
    """

    claims: list[tuple[int, Any, list[int]]]
    pages: list[Any]
    gold: Pairs
    forms: list[list[plain.Form]]
    scale: float


def load(path: Path) -> Tokenised:
    data: Tokenised = pickle.loads(path.read_bytes())
    return data


class Examples(Dataset[Any]):
    """A claim, its gold and uniform negatives, as `store` keeps texts and `fetch` gives them."""

    def __init__(
        self, data: Tokenised, store: Callable[[Any], Any], fetch: Callable[[Any], Any]
    ) -> None:
        self.claims = [(index, store(text), gold) for index, text, gold in data.claims]
        self.pages, self.fetch = [store(page) for page in data.pages], fetch

    def __len__(self) -> int:
        return len(self.claims)

    def __getitem__(self, at: int) -> tuple[Any, ...]:
        index, claim, gold = self.claims[at]
        chosen = gold[:_MOST_POSITIVES]
        labels = [float(slot < len(chosen)) for slot in range(CANDIDATES)]
        while len(chosen) < CANDIDATES:
            if (page := random.randrange(len(self.pages))) not in chosen and page not in gold:
                chosen.append(page)
        return index, chosen, labels, self.fetch(claim), [self.fetch(self.pages[p]) for p in chosen]


def _collate(pad: Callable[[list[Any]], tuple[Tensor, ...]], examples: list[Any]) -> Any:
    *small, claims, pages = zip(*examples, strict=True)
    evidence = [page for row in pages for page in row]
    return *map(torch.tensor, small), *pad(list(claims)), *pad(evidence)


def _pad_words(texts: list[Any]) -> tuple[Tensor, ...]:
    """The form that we give: [texts, words, trigrams] and a mask."""
    shape = len(texts), max(t.shape[0] for t in texts), max(t.shape[1] for t in texts)
    ids = np.full(shape, -1)
    for row, text in enumerate(texts):
        ids[row, : text.shape[0], : text.shape[1]] = text
    return torch.from_numpy(ids), torch.from_numpy(ids >= 0)


def _pad_flat(texts: list[Tensor]) -> tuple[Tensor, ...]:
    """A cheaper form, which loses the words: [texts, trigrams] and a mask."""
    ids = pad_sequence(texts, batch_first=True, padding_value=-1)
    return ids, ids >= 0


def _as_matrix(ids: Any) -> Any:
    words, places = np.nonzero(ids >= 0)
    entries = np.ones(len(words), np.float32), (words, ids[words, places] % _DENSE_WIDTH)
    return scipy.sparse.csr_array(entries, shape=(len(ids), _DENSE_WIDTH))


def _same(text: Any) -> Any:
    return text


_STORE_FETCH_PAD: dict[Padding, tuple[Callable[[Any], Any], ...]] = {
    "words": (_same, _same, _pad_words),
    "flat": (lambda ids: torch.from_numpy(ids[ids >= 0]), _same, _pad_flat),
    "dense": (
        _as_matrix,
        lambda matrix: torch.from_numpy(matrix.toarray()),
        lambda texts: (pad_sequence(texts, batch_first=True),),
    ),
}


def loader(turns: Turns, path: Path, padding: Padding, workers: int) -> None:
    data, (store, fetch, pad) = load(path), _STORE_FETCH_PAD[padding]
    with turns.setting_up():
        dataset = Examples(data, store, fetch)
    time_loader(
        turns,
        dataset,
        BATCH_SIZE,
        (labelled_zero, data.gold),
        collate=partial(_collate, pad),
        workers=workers,
        batches=1 if padding == "dense" else len(dataset),  # a dense batch is half a gigabyte
        scale=data.scale,
    )


def floor(turns: Turns, path: Path) -> None:
    data = load(path)
    plain.padded_floor(turns, data.forms, data.scale)
