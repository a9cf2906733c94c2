"""The steps that turn a source into tables. Each step is cached under the inputs that it uses."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..core.ids import Ids
from ..core.splits import SplitOptions
from ..core.words import Words, split_words
from ..errors import DataError
from ..io.archives import File
from ..io.cache import Cache, Inputs
from ..io.sources import by_key
from . import features
from .features import Features
from .lexical import LexicalMethod, lexical_top
from .readers.candidates import read_candidates
from .readers.claims import read_claims
from .readers.layout import Layout, find_layout
from .readers.own_documents import with_own_documents
from .readers.pages import read_corpus
from .readers.text_pairs import TextPairs, read_text_pairs
from .readers.titles import corpus_of_titles
from .sentences import ranked_lists
from .slots import close_gaps
from .tables import NO_EVIDENCE, Claims, Corpus, EvidenceUnit, Rankings


class PreparedSource:
    """Reads the corpus and the claims when it is created, and prepares the rest on demand."""

    def __init__(
        self,
        source: Any,
        candidates: Any,
        unit: EvidenceUnit,
        split_options: SplitOptions,
        cache: Cache,
    ) -> None:
        layout = find_layout(source, candidates)
        self.origin, self.is_beir = layout.origin, layout.queries is not None
        self._cache, self._candidate_files = cache, layout.candidates
        self._words: Words | None = None
        self.notes = layout.notes
        self.text_pairs = _fetch_text_pairs(layout, unit, split_options, cache)
        if self.text_pairs is not None:
            self.corpus, self.claims = self.text_pairs.corpus, self.text_pairs.claims
            return
        self.corpus = _fetch_corpus(layout, unit, cache)

        def read(inputs: Inputs) -> Claims:
            claims = {split: inputs.parts[split] for split in layout.claims}
            queries = inputs.parts.get("queries")
            to_read = replace(layout, origin=inputs.origin, claims=claims, queries=queries)
            found = read_claims(to_read, self.corpus, split_options)
            return with_own_documents(found, self.corpus, layout.pages) if self.is_beir else found

        files = layout.claims | ({"queries": layout.queries} if layout.queries else {})
        self.claims = cache.fetch("claims", split_options, read, Inputs(files, layout.origin))

    def trigrams(self, size: int, hashed: bool, kept: Ids | None) -> Features:
        """Return trigram features. A vocabulary is fitted on the corpus and the training claims."""
        # Held-out claims are left out, so that they have unknown trigrams, as new claims will.
        fitted = len(self.corpus) + self.claims.split_sizes["train"]
        return self._cache.fetch(
            "trigrams",
            (size, hashed, kept and hashlib.sha256(kept.to_bytes()).hexdigest()),
            lambda _: features.trigram_features(self._split_words(), fitted, size, hashed, kept),
            Inputs(),
        )

    def tokens(self, tokenizer: Any, max_length: int) -> Features:
        tokenizer, identity = features.load_tokenizer(tokenizer)
        texts = self.corpus.texts, self.claims.texts
        return self._cache.fetch(
            "tokens",
            (identity, max_length),
            lambda _: features.token_features(texts, tokenizer, identity, max_length),
            Inputs(),
        )

    def matrices(self, given: Mapping[Any, Any]) -> Features:
        """Pack the user's matrices. Hashing them for the cache would take as long as that does."""
        return features.matrix_features(given, self.corpus, self.claims)

    def given_candidates(self, depth: int) -> Rankings | None:
        """Read each claim's candidate list, or return None if the source has no such files."""
        if self.text_pairs is not None:
            return self.text_pairs.rankings(depth)
        if not self._candidate_files:
            return None
        return self._cache.fetch(
            "candidates",
            depth,
            lambda inputs: read_candidates(
                [*inputs.parts.values()], self.claims, self.corpus, depth
            ),
            _as_inputs(self._candidate_files),
        )

    def ranked_sentences(
        self, given: Rankings, method: LexicalMethod, cut: int
    ) -> NDArray[np.int32]:
        """The lists of `given`, with the likeliest sentences of whole pages before the `cut`."""
        if (pages := given.pages) is None:
            return given.lists
        return self._cache.fetch(
            "sentences",
            (method, cut),
            lambda _: ranked_lists(
                given, pages, self._split_words(), len(self.corpus), method, cut
            ),
            Inputs(),
        )

    def lexical(
        self, claims: NDArray[np.int64], method: LexicalMethod, depth: int
    ) -> NDArray[np.int32]:
        """Return the top evidence of the built-in lexical retrieval: int32 [claims, depth]."""

        def search(_: Inputs) -> NDArray[np.int32]:
            words, own = self._split_words(), self.claims.own_document
            if own is None:
                return lexical_top(words, len(self.corpus), claims, method, depth)
            lists = lexical_top(words, len(self.corpus), claims, method, depth + 1)
            lists[lists == own[claims, None]] = NO_EVIDENCE
            return close_gaps(torch.from_numpy(lists), depth).numpy()

        settings = method, depth, hashlib.sha256(claims.tobytes()).hexdigest()
        return self._cache.fetch("lexical", settings, search, Inputs())

    def forget_words(self) -> None:
        """Free the split words, which are only needed to build features and lexical lists."""
        self._words = None

    def _split_words(self) -> Words:
        if self._words is None:
            self._words = split_words([self.corpus.texts, self.claims.texts])
        return self._words


def read_only_corpus(source: Any, unit: EvidenceUnit) -> Corpus:
    """The corpus of a source, which may be a mapping that has pages and no claims."""
    has_only_pages = isinstance(source, Mapping) and set(source) == {"pages"}
    layout = find_layout({**source, "train": []} if has_only_pages else source)
    pairs = _fetch_text_pairs(layout, unit, SplitOptions("none", 0, 0, 0), Cache(True))
    return _fetch_corpus(layout, unit, Cache(True)) if pairs is None else pairs.corpus


def _fetch_text_pairs(
    layout: Layout, unit: EvidenceUnit, splitting: SplitOptions, cache: Cache
) -> TextPairs | None:
    if layout.text_pairs is None:
        return None
    return cache.fetch(
        "text-pairs",
        (unit, splitting),
        lambda inputs: read_text_pairs(inputs, unit, splitting),
        Inputs(by_key(layout.text_pairs), layout.origin),
    )


def _fetch_corpus(layout: Layout, unit: EvidenceUnit, cache: Cache) -> Corpus:
    is_beir = layout.queries is not None
    if is_beir and unit == "sentence":
        raise DataError(
            f"{layout.origin} is in BEIR's format, which has neither sentences nor verdicts. "
            "Use task='retrieve' with evidence='title' or 'text'."
        )
    if not layout.pages:
        count = len(layout.claims)

        def of_titles(inputs: Inputs) -> Corpus:
            files = [*inputs.parts.values()]
            return corpus_of_titles(files[:count], files[count:], unit)

        named = _as_inputs([*layout.claims.values(), *layout.candidates])
        return cache.fetch("titles", (unit, count), of_titles, named)
    return cache.fetch(
        "corpus",
        (unit, is_beir),
        lambda pages: read_corpus([*pages.parts.values()], unit, is_beir),
        _as_inputs(layout.pages),
    )


def _as_inputs(files: list[File]) -> Inputs:
    return Inputs({str(at): file for at, file in enumerate(files)})
