"""The steps from a source to tables, each cached under what it depends on."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshbatch.errors import DataError
from freshbatch.sources.cache import Cache, key_of
from freshbatch.sources.fever import features
from freshbatch.sources.fever.candidates import read_candidates
from freshbatch.sources.fever.claims import ClaimSplitOptions, read_claims
from freshbatch.sources.fever.features import Features
from freshbatch.sources.fever.layout import find_layout
from freshbatch.sources.fever.lexical import LexicalMethod, lexical_top
from freshbatch.sources.fever.pages import read_corpus
from freshbatch.sources.fever.words import Words, split_words
from freshbatch.tables.claims import Claims, Corpus, EvidenceUnit, Rankings

# Raise it whenever a step would give another result for the same files and settings.
_RECIPE = 2


class PreparedSource:
    """Reads the corpus and the claims at once, and the rest when it is asked for."""

    def __init__(
        self, source: Any, unit: EvidenceUnit, split_options: ClaimSplitOptions, cache: Cache
    ) -> None:
        layout = find_layout(source)
        self.origin, self.is_beir = layout.origin, layout.queries is not None
        if self.is_beir and unit == "sentence":
            raise DataError(
                f"{layout.origin} is in BEIR's format, which has neither sentences nor verdicts. "
                "Use task='retrieve' with evidence='title' or 'text'."
            )
        self._cache, self._candidate_files = cache, layout.candidates
        digest = cache.digest if cache.enabled else lambda _: ""

        pages = [digest(layout.page_archive)] if layout.page_archive else map(digest, layout.pages)
        key = key_of(_RECIPE, list(pages), unit, self.is_beir)
        self.corpus = cache.fetch(
            Corpus, key, partial(read_corpus, layout.pages, unit, self.is_beir)
        )
        claims = {split: digest(file) for split, file in layout.claims.items()}
        queries = layout.queries and digest(layout.queries)
        self._key = key_of(key, claims, queries, asdict(split_options))
        self.claims = cache.fetch(
            Claims, self._key, partial(read_claims, layout, self.corpus, split_options)
        )
        self._candidate_digests = list(map(digest, layout.candidates))
        self._words: Words | None = None

    def trigrams(self, size: int, hashed: bool) -> Features:
        # Held-out claims must meet unknown trigrams, as new claims will.
        fitted = len(self.corpus) + self.claims.split_sizes["train"]
        return self._cache.fetch(
            Features,
            key_of(self._key, "trigrams", size, hashed),
            lambda: features.trigram_features(self._split_words(), fitted, size, hashed),
        )

    def tokens(self, tokenizer: Any, max_length: int) -> Features:
        tokenizer, identity = features.load_tokenizer(tokenizer)
        texts = self.corpus.texts, self.claims.texts
        build = partial(features.token_features, texts, tokenizer, identity, max_length)
        return self._cache.fetch(Features, key_of(self._key, identity, max_length), build)

    def matrices(self, given: Mapping[Any, Any]) -> Features:
        """Not cached: hashing them would take as long as packing them."""
        return features.matrix_features(given, self.corpus, self.claims)

    def given_candidates(self, depth: int) -> Rankings | None:
        """A list for each claim, if the source has candidate files."""
        if not self._candidate_files:
            return None
        build = partial(read_candidates, self._candidate_files, self.claims, self.corpus, depth)
        return self._cache.fetch(Rankings, key_of(self._key, self._candidate_digests, depth), build)

    def lexical(
        self, claims: NDArray[np.int64], method: LexicalMethod, depth: int
    ) -> NDArray[np.int32]:
        """[claims, depth]: what built-in retrieval finds for these claims."""

        def build() -> Rankings:
            lists = lexical_top(self._split_words(), len(self.corpus), claims, method, depth)
            return Rankings(lists, np.ones(len(claims), np.bool_), [], [])

        key = key_of(self._key, method, depth, hashlib.sha256(claims.tobytes()).hexdigest())
        return self._cache.fetch(Rankings, key, build).lists

    def forget_words(self) -> None:
        """Free what only building needs."""
        self._words = None

    def _split_words(self) -> Words:
        if self._words is None:
            self._words = split_words([self.corpus.texts, self.claims.texts])
        return self._words
