"""An epoch of claims, each with its gold evidence and negatives, as padded letter trigrams."""

import gzip
import json
import pickle
import unicodedata
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from baselines import claims
from baselines.claims import BATCH_SIZE, CANDIDATES, Padding, Tokenised
from epochs import time_epochs
from leaks import labelled_zero
from plan import LARGE, OURS, Case, Contender, Settings, short
from synthetic import Pairs
from synthetic_claims import write_claims
from timing import Turns

from freshbatch import FeverDataModule, PaddedText
from suites.pairs import FLOOR, STOCK

_BASELINE_BATCHES = 75
_USUAL_SIZE = 1_000_000  # about FEVER's own, and so always run
_MOST_TITLES = 10_000


def _datamodule(folder: Path, **options: Any) -> FeverDataModule:
    return FeverDataModule(folder, batch_size=BATCH_SIZE, num_candidates=CANDIDATES, **options)


def _unpadded(text: PaddedText) -> list[Any]:
    ids, mask = text.ids.masked_fill(~text.mask, -1).numpy(), text.mask.numpy()
    return [i[m.any(1)][:, m.any(0)].copy() for i, m in zip(ids, mask, strict=True)]


def _gold(folder: Path, datamodule: FeverDataModule) -> dict[int, list[int]]:
    """Each training claim's pages, read from the file, so that leaks are told independently."""
    normal = partial(unicodedata.normalize, "NFC")
    pages = {normal(page): at for at, page in enumerate(datamodule.evidence_ids)}
    index = {str(claim): at for at, claim in enumerate(datamodule.claim_ids)}
    path, gold = next(folder.glob("train.jsonl*")), {}
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
        for claim in map(json.loads, lines):
            cited = {normal(row[2]) for rows in claim["evidence"] for row in rows if row[2]}
            gold[index[str(claim["id"])]] = sorted(pages[page] for page in cited if page in pages)
    return gold


def _write(path: Path, folder: Path, num_claims: int | None) -> None:
    if num_claims:
        write_claims(folder, min(_MOST_TITLES, num_claims), num_claims, 10)
    datamodule = _datamodule(folder, negatives="uniform")
    loader, gold = datamodule.train_dataloader(), _gold(folder, datamodule)
    pages = [ids for _, text in datamodule.corpus_dataloader() for ids in _unpadded(text)]
    pairs = np.array([(claim, page) for claim in sorted(gold) for page in gold[claim]], np.int32)
    known = Pairs(path.with_suffix(".npy"), len(datamodule.claim_ids), len(pages), len(pairs))
    np.save(known.path, pairs)
    examples, forms = [], []
    for batch in islice(loader, _BASELINE_BATCHES):
        for index, text in zip(batch.claim_index.tolist(), _unpadded(batch.claim), strict=True):
            examples.append((index, text, gold[index]))
        texts = batch.claim.ids, batch.claim.mask, batch.evidence.ids, batch.evidence.mask
        forms.append([(tuple(field.shape), field.dtype) for field in (*batch[:3], *texts)])
    path.write_bytes(
        pickle.dumps(Tokenised(examples, pages, known, forms, len(loader) / len(forms)))
    )


def _ours(turns: Turns, path: Path, folder: Path, negatives: str) -> None:
    gold = claims.load(path).gold
    with turns.setting_up():
        loader = _datamodule(folder, negatives=negatives, device=turns.device).train_dataloader()
    time_epochs(turns, lambda: loader, (labelled_zero, gold))


def _case(settings: Settings, size: int | None, folder: Path, what: str, all_kinds: bool) -> Case:
    key = f"fever/{short(size) if size else 'real'}"
    path = settings.scratch / f"tokenised-{size}.pickle"

    def ours(name: str, negatives: str) -> Contender:
        return Contender(name, partial(_ours, path=path, folder=folder, negatives=negatives))

    def stock(name: str, padding: Padding, workers: int = 0) -> Contender:
        work = partial(claims.loader, path=path, padding=padding, workers=workers)
        return Contender(f"{STOCK}{name}", work)

    others = [stock(", pad_sequence", "flat"), stock(", dense rows", "dense")]
    contenders = [
        ours(OURS, "uniform"),
        *([ours(f"{OURS}, half hard", "mixed")] if all_kinds else []),
        stock("", "words"),
        stock(" with workers", "words", settings.threads),
        *(others if all_kinds else []),
        Contender(FLOOR, partial(claims.floor, path=path)),
    ]
    prepare = partial(_write, path, folder, size and size // CANDIDATES)
    return Case(key, what, contenders, prepare, left_out=settings.unless_full((size or 0) >= LARGE))


def cases(settings: Settings) -> Iterator[Case]:
    """Sizes count claim-evidence pairs. The variants run on real claims, if there are any."""
    real = settings.data / "fever" if settings.data else None
    has_real = real is not None and real.is_dir()
    if real and has_real:
        yield _case(settings, None, real, "FEVER, real claims", True)
    for at, size in enumerate(sorted({min(settings.sizes[0], _USUAL_SIZE), *settings.sizes})):
        folder, title = settings.scratch / f"claims-{size}", f"Claims, {short(size)} pairs"
        yield _case(settings, size, folder, title, at == 0 and not has_real)
