"""An epoch of claim-evidence batches against two usual loaders.

python benchmarks/fever.py [SOURCE]

All three give 64 claims with 10 candidates a batch. The rivals get everything tokenised in advance,
and use no worker processes.
"""

import random
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from timing import median_seconds
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from freshbatch import FeverBatch, FeverDataModule, PaddedText

BATCH_SIZE, CANDIDATES, DENSE_WIDTH = 64, 10, 29_244
# A dense epoch takes minutes, so this many of its batches are timed and the rest inferred.
DENSE_BATCHES = 2


class Examples(Dataset[Any]):
    """A claim, its gold and uniform negatives, each as `convert` makes it."""

    def __init__(
        self, examples: list[tuple[Any, list[int]]], pages: list[Any], convert: Callable[[Any], Any]
    ) -> None:
        self.examples, self.pages, self.convert = examples, pages, convert

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> tuple[Any, list[Any], list[float]]:
        claim, gold = self.examples[index]
        chosen = list(gold)
        while len(chosen) < CANDIDATES:
            if (page := random.randrange(len(self.pages))) not in chosen:
                chosen.append(page)
        labels = [float(slot < len(gold)) for slot in range(CANDIDATES)]
        return self.convert(claim), [self.convert(self.pages[page]) for page in chosen], labels


def collate(pad: Callable[[list[Tensor]], Any]) -> Callable[[list[Any]], Any]:
    def join(examples: list[Any]) -> Any:
        claims, pages, labels = zip(*examples, strict=True)
        return pad(list(claims)), pad([p for row in pages for p in row]), torch.tensor(labels)

    return join


def pad_words(texts: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The form that we give: [texts, words, trigrams] and a mask."""
    shape = len(texts), max(t.shape[0] for t in texts), max(t.shape[1] for t in texts)
    ids = np.full(shape, -1)
    for row, text in enumerate(texts):
        ids[row, : text.shape[0], : text.shape[1]] = text
    return torch.from_numpy(ids), torch.from_numpy(ids >= 0)


def pad_flat(texts: list[Tensor]) -> tuple[Tensor, Tensor]:
    """A cheaper form, which loses the words: [texts, trigrams] and a mask."""
    ids = pad_sequence(texts, batch_first=True, padding_value=-1)
    return ids, ids >= 0


def unpadded(text: PaddedText) -> list[Any]:
    """Each text as an array [words, trigrams], with -1 after a short word."""
    ids, mask = text.ids.masked_fill(~text.mask, -1).numpy(), text.mask.numpy()
    return [i[m.any(1)][:, m.any(0)].copy() for i, m in zip(ids, mask, strict=True)]


def as_matrix(ids: Any) -> Any:
    words, places = np.nonzero(ids >= 0)
    entries = np.ones(len(words), np.float32), (words, ids[words, places] % DENSE_WIDTH)
    return scipy.sparse.csr_array(entries, shape=(len(ids), DENSE_WIDTH))


def main() -> None:
    datamodule = FeverDataModule(*sys.argv[1:2], batch_size=BATCH_SIZE, num_candidates=CANDIDATES)
    ours = datamodule.train_dataloader()
    print(datamodule.summary())
    pages = [ids for _, text in datamodule.corpus_dataloader() for ids in unpadded(text)]
    examples = []
    for batch in ours:
        assert isinstance(batch, FeverBatch)
        for row, claim in enumerate(unpadded(batch.claim)):
            examples.append((claim, batch.evidence_index[row, batch.label[row] > 0].tolist()))

    def rival(store: Any, convert: Any, pad: Any, count: int = len(examples)) -> Callable[[], Any]:
        stored = [(store(claim), gold) for claim, gold in examples[:count]]
        dataset = Examples(stored, [store(page) for page in pages], convert)
        loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=collate(pad))
        return lambda: deque(loader, maxlen=0)

    def same(text: Any) -> Any:
        return text

    seconds = median_seconds(
        {
            "FeverDataModule": lambda: deque(ours, maxlen=0),
            "DataLoader, the same padded ids": rival(same, same, pad_words),
            "DataLoader, flat ids with pad_sequence": rival(
                lambda ids: torch.from_numpy(ids[ids >= 0]), same, pad_flat
            ),
        }
    )
    dense = rival(
        as_matrix,
        lambda matrix: torch.from_numpy(matrix.toarray()),
        lambda texts: pad_sequence(texts, batch_first=True),
        DENSE_BATCHES * BATCH_SIZE,
    )
    part = median_seconds({"dense": dense}, repeats=3)["dense"]
    name = f"DataLoader, sparse to dense (from {DENSE_BATCHES} batches)"
    seconds[name] = part * len(examples) / (DENSE_BATCHES * BATCH_SIZE)
    for name, value in seconds.items():
        print(f"{name:48}{value * 1000:10,.1f} ms {value / seconds['FeverDataModule']:8,.1f}x")


if __name__ == "__main__":
    main()
