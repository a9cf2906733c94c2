"""The part of `FeverDataModule` that is the same in every epoch: tables, look-ups, evaluation."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops, options
from ..core.base import BaseDataModule, EvalSplit
from ..core.loader import Batch, FixedLoader
from ..core.numbering import Numbering
from ..core.predictions import predicted_split
from ..core.settings import BaseKeywords, SourceOptions
from ..core.splits import SplitOptions
from ..core.tables import Identity
from ..errors import DataError
from ..io.cache import Cache
from ..io.cache_entry import string_buffers
from ..io.sharing import reused
from ..ops.packed_text import PaddedText
from .batches import CorpusBatch, FeverEvalBatch, FeverPrediction, TextWithStrings
from .features import Features
from .look_ups import checked_indices, look_up, read_only
from .numbering import numbering_of_features, task_of
from .predictions import prediction_records
from .read import PreparedSource
from .settings import CorpusOptions
from .tables import NO_EVIDENCE, NO_VERDICT


class ClaimCorpusDataModule(BaseDataModule[Batch]):
    """Holds claims and evidence as packed ids on the device, and each claim's candidate list."""

    def __init__(
        self,
        given: SourceOptions,
        corpus: CorpusOptions,
        splitting: SplitOptions,
        trains_on_lists: bool,
        **keywords: Unpack[BaseKeywords],
    ) -> None:
        super().__init__(**keywords)
        self._source_options, self._corpus_options, self._splitting = given, corpus, splitting
        self._trains_on_lists = trains_on_lists

    @property
    def num_claims(self) -> int:
        self._ensure_loaded()
        return len(self._claims)

    @property
    def num_evidence(self) -> int:
        self._ensure_loaded()
        return len(self._corpus)

    @property
    def vocab_size(self) -> int:
        self._ensure_loaded()
        return self._features.vocab_size

    @property
    def vocabulary(self) -> list[str] | None:
        """The trigram of each id, if the vocabulary was fitted. Id 0 stands for all others."""
        self._ensure_loaded()
        return self._features.vocabulary and list(self._features.vocabulary)

    @cached_property
    def claim_ids(self) -> NDArray[Any]:
        """[num_claims]: the source's id of each claim index, over train, val and test in turn."""
        self._ensure_loaded()
        return read_only(self._claims.original_ids())

    @cached_property
    def evidence_ids(self) -> NDArray[Any]:
        """[num_evidence]: the page id of each evidence index, or (page id, line) of a sentence."""
        self._ensure_loaded()
        return read_only(self._corpus.ids(np.arange(len(self._corpus))))

    def claim_text(self, index: Any) -> Any:
        """The text of a claim index, or nested lists of them for a tensor."""
        self._ensure_loaded()
        return look_up(self._claims.texts, index)

    def evidence_text(self, index: Any) -> Any:
        """Like `claim_text`, for evidence. The -1 that ends a short candidate list gives ""."""
        self._ensure_loaded()
        return look_up(self._corpus.texts, index)

    def lexical_ranking(self, claim_index: Any, depth: int = 100) -> Tensor:
        """Search the whole corpus for n claims with the built-in retrieval.

        The result is int64 [n, depth], best first, and a short list ends in -1. It is cached, but
        every new request builds the index again, so ask for all the claims at once.
        """
        self._ensure_loaded()
        claims = checked_indices(claim_index, 0, len(self._claims)).reshape(-1)
        self._check_lists("depth", depth := options.whole_number("depth", depth, 1), len(claims))
        lists = self._source.lexical(claims, self._corpus_options.lexical, depth)
        return torch.from_numpy(lists).to(self.device, torch.int64)

    def corpus_dataloader(self, batch_size: int | None = None) -> FixedLoader[CorpusBatch]:
        """A loader of all the evidence, in order, for models that rank the whole corpus."""
        self._ensure_on_device()
        size = options.optional_whole_number("batch_size", batch_size, 1)
        size = size or self._texts_per_batch
        return self._delivering(FixedLoader.of_slices(len(self._corpus), size, self._corpus_batch))

    def predict_dataloader(self) -> FixedLoader[FeverEvalBatch]:
        """A loader of the claims of `predict_split`. By default test, or else val, or train."""
        self._ensure_on_device()
        return self._served("predict", self._fixed_loader(self._predicted_claims()))

    def write_predictions(self, batches: Iterable[FeverPrediction], path: Any) -> None:
        """Write what `trainer.predict` returned: one line per claim, in the official format."""
        file, expected = self._predictions_path(path), self._predicted_claims()
        file.write_records(prediction_records(batches, expected, self._claims, self._corpus))

    def load(self) -> None:
        with self._source_options.limits.enforced():
            self._prepare()

    def _prepare(self) -> None:
        cache = Cache(self._source_options.cache)
        parts = self._source_options.source, self._corpus_options.candidates
        source = PreparedSource(*parts, self._corpus_options.unit, self._splitting, cache)
        self._source, self._corpus, self._claims = source, source.corpus, source.claims
        self.notes += [*source.notes, *self._corpus.notes, *self._claims.notes]
        self._report_missing(self._claims.missing, "They count as misses in evaluation.")
        depth, given = self._corpus_options.depth, self._corpus_options.candidate_depth
        option = "candidate_depth" if depth == given else "eval_candidates"
        self._check_lists(option, depth, len(self._claims))
        self._check_claims()
        self._features = self._make_features()
        features, length = self._features, self._corpus_options.max_length
        self._host_texts = reused("packed texts", features, length, lambda: features.packed(length))
        self._extents = self._host_texts.extents.numpy()
        self._widest = self._extents.max(0).clip(min=1).tolist()
        self._texts_per_batch = self._features.texts_per_batch(self._widest)
        lengths = np.diff(self._features.offsets)
        cut = self._features.texts_cut + np.count_nonzero(lengths > self._corpus_options.max_length)
        self._note_count(f"Texts cut to max_length={self._corpus_options.max_length}", cut)
        self._note_count("Empty texts, which are masked throughout", np.count_nonzero(lengths == 0))
        self._host_lists = self._candidate_lists()
        self._source.forget_words()

    def _check_claims(self) -> None:
        """A subclass checks the claims here, before the slow steps of loading."""

    def _check_lists(self, option: str, length: int, claims: int) -> None:
        """Refuse lists that are too long. An entry is int32, and is held in up to three copies."""
        lists = f"{option}={length} for each of {claims:,} claims"
        self._source_options.limits.check_table(3 * 4 * length * claims, lists, "Lower it")

    def _make_features(self) -> Features:
        features, size = self._corpus_options.features, self._corpus_options.max_vocab
        kept = self._corpus_options.kept.numbering(task_of(self._corpus_options))
        if isinstance(features, Mapping):
            return self._source.matrices(features)
        if features == "hf":
            return self._source.tokens(
                self._corpus_options.tokenizer, self._corpus_options.max_length
            )
        if features == "hashed":
            return self._source.trigrams(len(kept.ids["feature"]) if kept else size, True, None)
        return self._source.trigrams(size, False, kept.ids["feature"] if kept else None)

    @cached_property
    def _numbering(self) -> Numbering:
        self._ensure_loaded()
        return numbering_of_features(self._features, self._corpus_options)

    def _candidate_lists(self) -> NDArray[np.int32]:
        """Make the lists. A split that needs lists and has none gets lexical ones."""
        given = self._source.given_candidates(self._corpus_options.depth)
        lists = np.full((len(self._claims), self._corpus_options.depth), NO_EVIDENCE, np.int32)
        self._given_lists = None if given is None else given.lists
        if given is not None:
            cut = self._corpus_options.eval_candidates or self._corpus_options.depth
            lists = self._source.ranked_sentences(given, self._corpus_options.lexical, cut)
            self.notes += given.notes
            self._report_missing(given.missing, "They are left out of their lists.")
        unlisted = []
        for split in self._claims.split_sizes:
            rows = self._claims.rows(split)
            is_evaluated = split != "train" or len(rows) == len(self._claims)
            needs_lists = (is_evaluated and self._corpus_options.eval_candidates is not None) or (
                split == "train" and self._trains_on_lists
            )
            if given is not None and given.is_listed[rows].any():
                self._note_count(f"Claims of {split} with no list", (~given.is_listed[rows]).sum())
            elif needs_lists and len(rows):
                unlisted.append(rows)
                if given is not None and self._source.text_pairs is None:
                    self.notes.append(f"No list is for {split}, so it gets lexical candidates.")
        if unlisted:
            rows, lists = np.concatenate(unlisted), lists.copy()
            lists[rows] = self._source.lexical(
                rows, self._corpus_options.lexical, self._corpus_options.depth
            )
        return lists

    def _report_missing(self, problems: list[str], outcome: str) -> None:
        if problems and self._corpus_options.strict:
            raise DataError(f"{problems[0]} Add the pages, or set strict=False to go on without.")
        self.notes += [f"{problem} {outcome}" for problem in problems]

    def _note_count(self, what: str, count: Any) -> None:
        if count:
            self.notes.append(f"{what}: {count:,}.")

    def move_tables(self, device: torch.device) -> None:
        claims = self._claims
        self._texts = self._placement.shared("texts", self._host_texts, lambda own: own.to(device))
        arrays = claims.gold_offsets, claims.gold_index, claims.gold_set, claims.verdicts
        self._lists, self._gold_offsets, self._gold_index, self._gold_set, self._verdicts = (
            torch.from_numpy(array).to(device) for array in (self._host_lists, *arrays)
        )

    def summary_lines(self) -> list[str]:
        claims, corpus = self._claims, self._corpus
        counts = ", ".join(f"{size:,} {name}" for name, size in claims.split_sizes.items())
        units = f"{len(corpus):,} sentences of " if self._corpus_options.unit == "sentence" else ""
        return [
            f"Data: {self._source.origin}",
            f"{len(claims):,} claims ({counts}) with {claims.references:,} evidence references"
            f"{'' if claims.missing else ', all resolved'}; {units}{len(corpus.page_ids):,} pages; "
            f"a vocabulary of {self._features.vocab_size:,}",
            *claims.roles,
        ]

    def training_identity(self) -> Identity:
        """The held-out claims are left out, so that a checkpoint can predict for new ones."""
        claims, train = self._claims, self._claims.split_sizes["train"]
        yield f"{self._corpus_options.unit} {self._features.identity}".encode()
        for strings in (self._corpus.page_ids, claims.ids[:train], claims.texts[:train]):
            yield from string_buffers(strings)
        yield from (self._corpus.lines, claims.verdicts[:train], claims.gold_offsets[: train + 1])
        yield claims.gold_index[: claims.gold_offsets[train]]

    def resume_identity(self) -> Identity:
        """To resume, all texts and gold must match, and so must the user's lists and features."""
        claims, own = self._claims, self._features
        yield repr(claims.split_sizes).encode()
        for strings in (self._corpus.texts, claims.ids, claims.texts):
            yield from string_buffers(strings)
        yield from (claims.verdicts, claims.gold_offsets, claims.gold_index, claims.gold_set)
        yield b"" if self._given_lists is None else self._given_lists
        if isinstance(self._corpus_options.features, Mapping):
            yield from (own.offsets, own.word_offsets, own.ids, own.weights)

    def _is_scorable(self, claims: NDArray[np.int64]) -> NDArray[np.bool_]:
        if self._corpus_options.verifies:
            return self._claims.verdicts[claims] != NO_VERDICT  # type: ignore[no-any-return]
        return np.diff(self._claims.gold_offsets)[claims] > 0

    def _predicted_claims(self) -> NDArray[np.int64]:
        sizes, split = self._claims.split_sizes, self._corpus_options.predict_split
        if split == "all":
            return np.arange(len(self._claims))
        if split is not None and sizes[split] == 0:
            raise DataError(f"There are no {split} claims to predict for. Leave predict_split out.")
        return self._claims.rows(split or predicted_split(lambda name: sizes[name] > 0))

    def _scored_claims(self, split: str) -> NDArray[np.int64]:
        claims = self._claims.rows(split)
        return claims[self._is_scorable(claims)]

    def held_out_loader(self, split: EvalSplit) -> FixedLoader[Any] | None:
        return self._fixed_loader(claims) if len(claims := self._scored_claims(split)) else None

    def _fixed_loader(self, claims: NDArray[np.int64]) -> FixedLoader[FeverEvalBatch]:
        size = self.eval_batch_size or self._claims_per_batch(
            self._corpus_options.eval_candidates or 0
        )
        make = partial(
            self._eval_batch, claims, torch.from_numpy(claims).to(self._placement.table_device)
        )
        return FixedLoader.of_slices(len(claims), size, make)

    def _claims_per_batch(self, candidates: int) -> int:
        return max(1, min(256, self._texts_per_batch // (1 + candidates)))

    def _eval_batch(
        self, all_on_host: NDArray[np.int64], all_claims: Tensor, part: slice
    ) -> FeverEvalBatch:
        on_host, claims = all_on_host[part], all_claims[part].clone()
        offsets = self._claims.gold_offsets
        most_gold = max(1, int((offsets[on_host + 1] - offsets[on_host]).max()))
        cells = ops.Padding.of(self._gold_offsets, claims, most_gold)
        gold = cells.gather(self._gold_index, NO_EVIDENCE), cells.gather(self._gold_set, -1)
        index = label = evidence = None
        if (top := self._corpus_options.eval_candidates) is not None:
            index = self._lists[claims, :top].long()
            label = ((index[:, :, None] == gold[0][:, None]).any(2) & (index >= 0)).float()
            evidence = self._pad_batch(index, self._host_lists[on_host, :top])
        text = self._claim_features(claims, on_host)
        return FeverEvalBatch(claims, index, label, text, evidence, *gold, self._verdicts[claims])

    def _corpus_batch(self, part: slice) -> CorpusBatch:
        index = torch.arange(part.start, part.stop, device=self._placement.table_device)
        return CorpusBatch(index, self._pad_batch(index, np.arange(part.start, part.stop)))

    def _claim_features(self, claims: Tensor, on_host: NDArray[Any]) -> PaddedText:
        return self._pad_batch(claims + len(self._corpus), on_host + len(self._corpus))

    def _pad_batch(self, rows: Tensor, on_host: NDArray[Any]) -> PaddedText:
        """Pad one batch. The host's copy of `rows` gives the widths, so nothing has to wait."""
        widths = self._extents[on_host[on_host >= 0]].max(0, initial=1).tolist()
        self._check_padding(rows.numel(), widths)
        padded = self._placement.backend.padding.pad_texts(self._texts, rows, widths)
        return self._with_strings(padded, on_host) if self._corpus_options.with_text else padded

    def _pad_batches(self, rows: Tensor, sizes: list[int]) -> Iterator[PaddedText]:
        """Pad `rows` [n, ...] in batches of `sizes`, a few at a time, as padding is large."""
        each, limit = rows.shape[1:].numel(), self._source_options.limits.max_batch_bytes
        # Checking waits for the device, so it is done only if an oversize batch is possible.
        if self._padded_bytes(max(sizes) * each, self._widest) > limit:
            for size, widths in zip(sizes, self._texts.widths(rows, sizes), strict=True):
                self._check_padding(size * each, widths)
        padding, chunk_size = self._placement.backend.padding, self._placement.chunk_size
        if not self._corpus_options.with_text:
            return padding.pad_text_batches(self._texts, rows, sizes, chunk_size)
        on_host = np.split(rows.cpu().numpy().copy(), np.cumsum(sizes[:-1], dtype=np.int64))
        padded = padding.pad_text_batches(self._texts, rows, sizes, chunk_size)
        return map(self._with_strings, padded, on_host)

    def _with_strings(self, padded: PaddedText, rows: NDArray[Any]) -> Any:
        """`rows` are all of evidence or all of claims, whose texts follow those of the corpus."""
        if (first := len(self._corpus)) <= rows.max(initial=0):
            return TextWithStrings(*padded, look_up(self._claims.texts, rows - first))
        return TextWithStrings(*padded, look_up(self._corpus.texts, rows))

    def _padded_bytes(self, texts: int, widths: list[int]) -> int:
        """The size of the padded ids, their mask and any weights."""
        return texts * widths[0] * widths[1] * (8 + 1 + 4 * (self._texts.weights is not None))

    def _check_padding(self, texts: int, widths: list[int]) -> None:
        self._source_options.limits.check_batch(
            self._padded_bytes(texts, widths),
            f"A batch of {texts:,} texts, padded to {widths[0]:,} words of {widths[1]:,} ids,",
            "Lower batch_size, eval_batch_size or max_length",
        )
