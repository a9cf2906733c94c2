"""Tiny synthetic sources in FEVER's format."""

import json

import torch

from freshbatch import FeverDataModule


def page(title, *sentences):
    lines = "\n".join(f"{line}\t{sentence}" for line, sentence in enumerate(sentences))
    return {"id": title, "text": " ".join(sentences), "lines": lines}


def claim(number, text, *sets, label="SUPPORTS"):
    """Each set is a list of titles, or of (title, line). With no set it is NOT ENOUGH INFO."""
    evidence = [[[0, 0, *((e, 0) if isinstance(e, str) else e)] for e in group] for group in sets]
    if not sets:
        evidence, label = [[[0, None, None, None]]], "NOT ENOUGH INFO"
    return {"id": number, "label": label, "claim": text, "evidence": evidence}


def numbered_pages(count=30):
    return [page(f"P{n}", f"First of P{n} .", f"Second of P{n} .") for n in range(count)]


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def write_folder(folder, pages, **splits):
    (folder / "wiki-pages").mkdir(parents=True, exist_ok=True)
    (folder / "wiki-pages" / "wiki-001.jsonl").write_text(jsonl(pages), encoding="utf-8")
    for name, claims in splits.items():
        (folder / f"{name}.jsonl").write_text(jsonl(claims), encoding="utf-8")
    return folder


def module(train, pages=None, *, test=None, candidates=None, **options):
    source = {"train": train, "test": test, "candidates": candidates}
    source["pages"] = pages or numbered_pages()
    return FeverDataModule(source, **{"shuffle": False, "cache": False} | options)


def batches(datamodule, epoch=0):
    loader = datamodule.train_dataloader()
    loader.set_epoch(epoch)
    return list(loader)


def slots(datamodule, epoch=0):
    """The epoch's claim_index, evidence_index and label."""
    columns = zip(*(batch[:3] for batch in batches(datamodule, epoch)), strict=True)
    return [torch.cat(column) for column in columns]


def tensors(batch):
    for field in batch:
        if field is not None:
            yield from tensors(field) if isinstance(field, tuple) else [field]


def first(loader):
    return next(iter(loader))
