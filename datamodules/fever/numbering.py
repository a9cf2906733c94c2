"""What a model keeps of the features that it was trained with, and how it reads new texts."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from .. import ops
from ..core.ids import Ids
from ..core.numbering import Numbering
from ..core.words import split_words
from ..errors import DataError
from ..ops.packed_text import PaddedText
from .features import Features, load_tokenizer, token_features, trigram_features
from .settings import CorpusOptions


def task_of(settings: CorpusOptions) -> str:
    return f"texts with features={settings.feature_kind!r}"


def numbering_of_features(features: Features, settings: CorpusOptions) -> Numbering:
    """Only a fitted vocabulary has ids of its own. Hashes and tokens are the same in all data."""
    vocabulary = None if features.vocabulary is None else np.array(features.vocabulary, object)
    name = getattr(settings.tokenizer, "name_or_path", settings.tokenizer)
    facts = {
        "features": settings.feature_kind,
        "tokenizer": os.fspath(name) if name and isinstance(name, str | os.PathLike) else None,
        "max_length": settings.max_length,
        "evidence": settings.unit,
    }
    ids = {"feature": Ids(features.vocab_size, vocabulary)}
    return Numbering(task_of(settings), ids, facts=facts)


@dataclass(frozen=True)
class TextReader:
    """Makes features as the DataModule of `numbering` did. Unknown trigrams get the id 0."""

    numbering: Numbering
    tokenizer: Any

    @classmethod
    def of(cls, numbering: Numbering, tokenizer: Any) -> Self:
        """`tokenizer` stands in for one that the numbering has no name for."""
        kind = numbering.facts["features"]
        if kind == "matrices":
            raise DataError("The model was trained on your own features, so it cannot read texts.")
        if kind != "hf":
            return cls(numbering, None)
        if (tokenizer := tokenizer or numbering.facts["tokenizer"]) is None:
            raise DataError(
                "The model's tokenizer has no name. Pass a DataModule with it as data=."
            )
        return cls(numbering, load_tokenizer(tokenizer)[0])

    def batches(self, texts: pa.LargeStringArray, device: torch.device) -> Iterator[PaddedText]:
        """Pad `texts` in their order, a batch at a time, and move them to `device`."""
        features = self._features(texts)
        packed = features.packed(self.numbering.facts["max_length"])
        extents = packed.extents.numpy()
        size = features.texts_per_batch(extents.max(0).clip(min=1).tolist())
        padding = ops.get_backend("auto", torch.device("cpu")).padding
        for rows in torch.arange(len(texts)).split(size):
            widths = extents[rows.numpy()].max(0, initial=1).tolist()
            ids, mask, _ = padding.pad_texts(packed, rows, widths)  # only matrices have weights
            yield PaddedText(ids.to(device), mask.to(device), None)

    def _features(self, texts: pa.LargeStringArray) -> Features:
        facts, ids = self.numbering.facts, self.numbering.ids["feature"]
        if self.tokenizer is not None:
            return token_features([texts], self.tokenizer, "", facts["max_length"])
        is_hashed = facts["features"] == "hashed"
        return trigram_features(
            split_words([texts]), 0, len(ids), is_hashed, None if is_hashed else ids
        )
