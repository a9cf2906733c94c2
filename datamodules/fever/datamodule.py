"""Claims with gold evidence and negatives that are drawn, or mined, afresh each epoch."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import ops
from ..core.base import EvalSplit
from ..core.epochs import Chunk, Epoch
from ..core.loader import FixedLoader
from ..core.mining import Mining, ScoreFunction
from ..core.numbering import KeptIds
from ..core.pools import PoolRecipe
from ..core.samplers import NegativeSampler, SamplerChoice, sample_checked
from ..core.settings import SourceOptions
from ..core.splits import SplitMethod, SplitOptions
from ..core.storage import Storage
from ..errors import DataError
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES, Limits
from ..ops import BackendName
from .batches import FeverBatch, VerdictBatch
from .corpus import ClaimCorpusDataModule
from .evaluation import HeldOutPairs
from .lexical import LexicalMethod
from .mining import SIGNATURES, Miner
from .settings import (
    CorpusOptions,
    EvalLayout,
    FeatureName,
    FeverLayout,
    MineFrom,
    Negatives,
    PredictSplit,
    SlotOptions,
    Task,
)
from .shared import SharedClaims
from .slots import SlotTables, close_gaps, fill_slots
from .tables import NO_EVIDENCE, NOT_ENOUGH_INFO, VERDICTS, EvidenceUnit


class FeverDataModule(ClaimCorpusDataModule[FeverBatch | VerdictBatch]):
    """Gives each claim with `num_candidates` pieces of evidence.

    Evidence from any of a claim's gold sets is never a negative, and nor is the document that a
    BEIR query itself is. docs/fever.md has every option.

    Args:
        source: A folder in FEVER's or BEIR's layout; a mapping of train, val, test, pages and
            candidates to files or lists of records; a table of (query, positive) texts; or
            "fever", which downloads it. None gives synthetic data.
        batch_size: Claims per batch, in any layout.
        layout: "shared" gives `SharedFeverBatch`, with a pool of `num_negatives`.
        task: "retrieve" gives `FeverBatch`, and "verify" gives `VerdictBatch`.
        evidence: "title", "text" (with the title) or "sentence". By default the task decides.
        negatives: "uniform" draws from the corpus, "candidates" draws from the claim's list, and
            "mixed" draws half from each. "top" always takes the head of the list, and "mined" lets
            the model choose.
        eval_candidates: How many entries of each list evaluation ranks. None ranks the corpus.

    Example:
        >>> pages = [{"id": title} for title in ("Oslo", "Bergen", "Oslo_-LRB-play-RRB-")]
        >>> claims = [{"id": 7, "claim": "Oslo is a city.", "evidence": [[[0, 0, "Oslo", 0]]]}]
        >>> source = {"train": claims, "pages": pages}
        >>> dm = FeverDataModule(source, num_candidates=2, negatives="top", cache=False)
        >>> batch = next(iter(dm.train_dataloader()))
        >>> dm.evidence_text(batch.evidence_index), batch.label
        ([['Oslo', 'Oslo (play)']], tensor([[1., 0.]]))
        >>> batch.claim.ids.shape, batch.evidence.ids.shape
        (torch.Size([1, 4, 4]), torch.Size([1, 2, 2, 4]))
    """

    def __init__(
        self,
        source: Any = None,
        *,
        batch_size: int = 64,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        storage: Storage = "auto",
        task: Task = "retrieve",
        candidates: Any = None,
        evidence: EvidenceUnit | None = None,
        features: FeatureName | Mapping[str, Any] = "trigrams",
        tokenizer: Any = None,
        max_vocab: int = 30_000,
        ids: Any = None,
        max_length: int = 128,
        num_candidates: int = 10,
        num_negatives: int = 128,
        max_positives: int = 4,
        layout: FeverLayout = "grouped",
        one_hot: bool = False,
        with_text: bool = False,
        negatives: Negatives | NegativeSampler = "mixed",
        popularity_exponent: float = 0.75,
        hard_fraction: float | None = None,
        mine_from: MineFrom = "corpus",
        pool_size: int = 30,
        resample_every: int = 1,
        lexical: LexicalMethod = "auto",
        candidate_depth: int = 50,
        eval_candidates: int | None = 20,
        eval_layout: EvalLayout = "grouped",
        eval_batch_size: int | None = None,
        predict_split: PredictSplit | None = None,
        split: SplitMethod = "random",
        val_size: float = 0.1,
        test_size: float = 0.1,
        split_seed: int = 0,
        strict: bool = False,
        cache: bool = True,
        max_line_bytes: int = MAX_LINE_BYTES,
        max_unpacked_bytes: int | None = None,
        max_batch_bytes: int = MAX_BATCH_BYTES,
        chunk_size: int | None = None,
        backend: BackendName = "auto",
    ) -> None:
        given = SourceOptions(
            source, cache, Limits(max_line_bytes, max_unpacked_bytes, max_batch_bytes)
        )
        corpus = CorpusOptions(
            task,
            evidence,
            features,
            tokenizer,
            max_vocab,
            max_length,
            lexical,
            candidate_depth,
            eval_candidates,
            strict,
            KeptIds(ids),
            candidates,
            with_text,
            predict_split,
        )
        splitting = SplitOptions(split, val_size, test_size, split_seed)
        self._filling = filling = SlotOptions(
            num_candidates,
            max_positives,
            layout,
            one_hot,
            negatives,
            hard_fraction,
            mine_from,
            pool_size,
            num_negatives,
            popularity_exponent,
            eval_layout,
        )
        if eval_layout == "pairs" and (corpus.verifies or eval_candidates is None):
            raise DataError("eval_layout='pairs' needs task='retrieve', and eval_candidates.")
        if layout != "grouped" and corpus.verifies:
            raise DataError("A verdict is on all of a claim's sentences. Use layout='grouped'.")
        super().__init__(
            given,
            corpus,
            splitting,
            corpus.verifies or filling.uses_lists,
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            device=device,
            storage=storage,
            resample_every=resample_every,
            eval_batch_size=eval_batch_size,
            chunk_size=chunk_size,
            backend=backend,
        )
        self._sampler_choice = SamplerChoice(negatives)
        self._save_options(FeverDataModule, given, corpus, splitting, filling)
        signature = SIGNATURES[mine_from] if negatives == "mined" else None
        self._mining = Mining(signature, (filling.pool_size, corpus.depth, corpus.verifies))

    @property
    def _width(self) -> int:
        return self._filling.num_candidates

    @property
    def _pool(self) -> PoolRecipe:
        pairs = self._source.text_pairs
        return self._filling.pool(pairs is not None and len(pairs.negatives) > 0)

    def _check_claims(self) -> None:
        claims, corpus_size = self._claims, len(self._corpus)
        gold = np.bincount(claims.gold_pairs()[:, 0], minlength=len(claims))
        train = claims.rows("train")
        scorable = train[self._is_scorable(train)]
        needs_no_gold = self._corpus_options.verifies & (
            claims.verdicts[scorable] == NOT_ENOUGH_INFO
        )
        self._host_trained = trained = scorable[(gold[scorable] > 0) | needs_no_gold]
        self._note_count(
            "Claims left out of training, as the corpus has none of their gold",
            len(scorable) - len(trained),
        )
        unscored = len(claims) - self._is_scorable(np.arange(len(claims))).sum()
        lacking = (
            "no label"
            if self._corpus_options.verifies
            else "no evidence (NOT ENOUGH INFO or blind)"
        )
        self._note_count(f"Claims with {lacking}, neither trained on nor scored", unscored)

        if self._mining.signature:
            self._check_lists("pool_size", self._filling.pool_size, len(trained))
        if self._filling.layout == "shared":
            rows, limits = min(self.batch_size, len(trained)), self._source_options.limits
            self._pool.check(rows, len(trained), limits, self.notes)
            return
        if len(trained) and corpus_size < self._width:
            raise DataError(
                f"The corpus has {corpus_size:,} pieces of evidence, fewer than "
                f"num_candidates={self._width}. Lower it, or add pages."
            )
        shown = gold[trained].clip(
            max=1 if self._corpus_options.verifies else self._filling.most_gold
        )
        excluded = gold if claims.own_document is None else gold + (claims.own_document >= 0)
        if len(short := trained[corpus_size - excluded[trained] + shown < self._width]):
            own = " and one as its own document" if excluded[short[0]] > gold[short[0]] else ""
            raise DataError(
                f"Claim {claims.ids[short[0]]} has {gold[short[0]]:,} of the {corpus_size:,} "
                f"pieces of evidence as gold{own}, which leaves too few negatives for "
                f"num_candidates={self._width} (claims affected: {len(short):,}). Lower it, or add "
                "pages."
            )

    def move_tables(self, device: torch.device) -> None:
        super().move_tables(device)
        slots = SlotTables.of(self._claims, len(self._corpus), self._corpus_options.verifies)
        self._slots = slots.to(device)
        self._trained = torch.from_numpy(self._host_trained).to(device)
        self._hard = self._without_gold(
            self._lists[self._trained], self._corpus_options.depth, self._trained
        )
        if self._filling.layout == "shared" and len(self._host_trained):
            claims = self._claims, self._host_trained
            self._shared = SharedClaims(self._pool, self._filling, *claims, self._slots)

    def _without_gold(self, lists: Tensor, width: int, claims: Tensor) -> Tensor:
        """Remove the gold of `claims` [n] from their `lists`, which gives int32 [n, width]."""
        gold, kept = self._placement.moved(self._slots.gold), []
        # The temporaries are int64, so take a chunk at a time.
        step = max(1, min(self._placement.chunk_size // lists.shape[1], len(lists)))
        for part, own in zip(lists.split(step), claims.split(step), strict=True):
            is_gold = gold.contains(own[:, None], part)
            kept.append(close_gaps(part.masked_fill(is_gold, NO_EVIDENCE), width).int())
        return torch.cat(kept)

    def num_examples(self) -> int:
        self._ensure_loaded()
        if len(self._host_trained) == 0:
            raise DataError(
                f"{self._source.origin} has no training claim whose gold is in the corpus. Add "
                "some, or only evaluate (fit=false)."
            )
        return len(self._host_trained)

    def example_width(self) -> int:
        if self._filling.layout == "shared":
            return self._pool.example_width(self.batch_size) + self._corpus_options.depth
        return self._width

    @property
    def _hard_negatives(self) -> Tensor:
        return self._hard if self._mining.result is None else self._mining.result

    def _draw(self, epoch: Epoch, examples: Tensor) -> tuple[Tensor, Tensor]:
        """Draw the evidence [n, K] of these training claims, and say which of it is gold."""
        claims, slots, width = self._trained[examples], self._slots, self._width
        positives = slots.positives(claims, epoch.number, self._filling.most_gold)
        lists = self._hard_negatives.index_select(0, examples).long()
        backend = self._placement.backend
        most_hard = max(1, math.ceil(self._filling.share_from_lists * width))
        if self._filling.negatives == "top":
            hard = lists[:, :most_hard]
        else:
            key = epoch.draw_key("hard")
            hard = slots.shuffled(lists, claims, most_hard, key, backend)
        uniform = slots.uniform(claims, width, epoch.draw_key(), backend)
        evidence = fill_slots(positives, hard, uniform, self._filling.share_from_lists)
        if isinstance(self._filling.negatives, NegativeSampler):
            self._resample_slots(self._filling.negatives, evidence, claims, positives, epoch)
        if self._corpus_options.verifies:
            # Whatever the negatives, a claim with no gold is judged on what was retrieved.
            retrieved = fill_slots(positives, self._hard[examples, :width].long(), uniform, 1.0)
            evidence = evidence.where(positives[:, :1] >= 0, retrieved)
        places = torch.arange(width, device=claims.device)
        is_gold = places < (positives >= 0).sum(1, keepdim=True)
        if not self._corpus_options.verifies:
            return evidence, is_gold
        # Shuffle the slots, or a model that reads in order would learn where the gold is.
        key = epoch.draw_key("slots")
        order = slots.shuffled(places.expand_as(evidence), claims, width, key, backend)
        return evidence.gather(1, order), is_gold.gather(1, order)

    def _resample_slots(
        self,
        sampler: NegativeSampler,
        evidence: Tensor,
        claims: Tensor,
        positives: Tensor,
        epoch: Epoch,
    ) -> None:
        """Let a user's sampler fill the slots of `evidence` [n, K] that follow a claim's gold."""
        shown = (positives >= 0).sum(1, keepdim=True)
        is_free = (torch.arange(self._width, device=claims.device) >= shown) & (shown > 0)
        row, slot = is_free.nonzero(as_tuple=True)
        key = epoch.key(claims[row] * self._width + slot)
        gold = self._placement.moved(self._slots.gold)
        evidence[row, slot] = sample_checked(sampler, gold, claims[row], positives[row, 0], key)

    def make_batches(self, chunk: Chunk) -> Iterator[Any]:
        claims, sizes = self._trained[chunk.index], chunk.sizes
        if self._filling.layout == "shared":
            known, lists = self._placement.moved(self._slots.gold), self._hard_negatives
            yield from self._shared.batches(chunk, claims, known, lists, self._pad_batches)
            return
        evidence, is_gold = self._draw(chunk.epoch, chunk.index)
        label = self._verdicts[claims] if self._corpus_options.verifies else is_gold.float()
        if self._filling.one_hot:
            num_classes = len(VERDICTS) if self._corpus_options.verifies else 2
            label = functional.one_hot(label.long(), num_classes).float()
        if self._filling.layout == "pairs":
            claims, sizes = claims.repeat_interleave(self._width), [n * self._width for n in sizes]
            evidence, label, is_gold = (t.flatten(0, 1) for t in (evidence, label, is_gold))

        claim_texts, evidence_texts = (
            self._pad_batches(rows, sizes) for rows in (claims + len(self._corpus), evidence)
        )
        columns = ops.cut((claims, evidence, label, is_gold), sizes)
        for (claim, index, target, gold), claim_text, evidence_text in zip(
            columns, claim_texts, evidence_texts, strict=True
        ):
            padded = claim_text, evidence_text
            if self._corpus_options.verifies:
                yield VerdictBatch(claim, index, target, *padded, gold)
            else:
                yield FeverBatch(claim, index, target, *padded)

    def held_out_loader(self, split: EvalSplit) -> FixedLoader[Any] | None:
        if self._filling.eval_layout == "grouped":
            return super().held_out_loader(split)
        rows, top = self._scored_claims(split), self._corpus_options.eval_candidates or 0
        data = rows, self._host_lists[rows, :top], self._claims, len(self._corpus)
        size, device = self.eval_batch_size or self.batch_size, self._placement.table_device
        return HeldOutPairs.loader(*data, self._filling.one_hot, size, device, self._pad_batch)

    def _mine(self, epoch: Epoch, score: ScoreFunction) -> Tensor:
        """Find the model's best evidence that is not gold: int32 [trained claims, pool_size]."""
        from_corpus = self._filling.mine_from == "corpus"
        step = self._claims_per_batch(0 if from_corpus else self._corpus_options.depth)
        rows = np.arange(self._count_examples())
        parts = self._mining.own_parts(np.split(rows, rows[step::step]))
        pools = self._hard.new_zeros(len(rows), self._filling.pool_size)
        if parts:
            own = torch.from_numpy(np.concatenate(parts)).to(pools.device)
            texts = (self._claim_features(self._trained[p], self._host_trained[p]) for p in parts)
            miner, size = Miner(score, pools.device), self._filling.pool_size
            if from_corpus:  # deep enough to fill a pool without gold
                most_gold = int(self._slots.gold.offsets.diff()[self._trained].max())
                best = miner.search(texts, self.corpus_dataloader(), size + most_gold)
                pools[own] = self._without_gold(best, size, self._trained[own])
            else:
                on_host = self._hard.cpu().numpy()
                for part, text in zip(parts, texts, strict=True):
                    lists = self._hard[part].long()
                    evidence = self._pad_batch(lists, on_host[part])
                    pools[part] = miner.rerank(text, lists, evidence, size)
        return self._mining.merged(pools)
