"""Holds out a random share of examples that belong to nobody, such as items or edges."""

from dataclasses import dataclass

import numpy as np

from .base import TEST, VAL, Parts, Splitter


@dataclass(frozen=True)
class RandomSplitter(Splitter):
    """Splits `count` examples, which a note would call `things`. Halves round to an even count."""

    count: int
    things: str

    def assign(self, notes: list[str]) -> Parts:
        settings, count = self.settings, self.count
        parts = np.zeros(count, np.int8)
        if settings.split == "none" or count == 0:
            return parts
        shares = settings.val_size, settings.test_size
        val, test = (max(round(count * share), share > 0) for share in shares)
        if val + test >= count:
            notes.append(f"Too few {self.things} to split, kept in training: {count:,}.")
            return parts
        held_out = settings.shuffled(count, range(val + test))
        parts[held_out[:val]], parts[held_out[val:]] = VAL, TEST
        return parts
