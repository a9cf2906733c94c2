"""Synthetic claims and pages in FEVER's official format, including that format's quirks."""

import random
import unicodedata
from typing import Any

from ..io.jsonl import Record
from .tables import VERDICTS

_SYLLABLES = [onset + vowel for onset in "bdfgklmnprstvz" for vowel in "aeiou"] + ["né", "rö"]
_KINDS = ("film", "novel", "band", "river", "company")
_FACTS = {
    "was founded in": ("spring", "summer", "autumn", "winter"),
    "is known in the": ("north", "south", "east", "west"),
    "has an emblem that is": ("red", "green", "blue", "golden"),
}
_UNRECORDED = ("won a prize", "is widely admired", "was renamed twice", "has a rival")
_CLAIMS = {"train": 1500, "val": 300, "test": 300}
_PAGES = 1000


def synthetic_source() -> dict[str, list[Record]]:
    """Generate the records of train, val, test and pages, which are the same on every call.

    Each page states three facts and names a partner page. Some claims misspell their subject.
    """
    # Only random() is promised to give the same numbers in every version of Python.
    uniform = random.Random(0).random

    def pick(choices: Any) -> Any:
        return choices[int(uniform() * len(choices))]

    def word() -> str:
        return "".join(pick(_SYLLABLES) for _ in range(pick((2, 3)))).title()

    surnames = [word() for _ in range(_PAGES // 8)]
    names = list(dict.fromkeys(f"{word()} {pick(surnames)}" for _ in range(_PAGES)))
    titles = {
        name: name.replace(" ", "_") + pick(("", f"_-LRB-{pick(_KINDS)}-RRB-")) for name in names
    }
    facts = {name: [(verb, pick(values)) for verb, values in _FACTS.items()] for name in names}
    partners = {name: pick(names) for name in names}

    pages = [{"id": "", "text": "", "lines": ""}]
    for name in names:
        sentences = [f"{name} {verb} {value} ." for verb, value in facts[name]]
        sentences.append(f"Its partner is {partners[name]} .")
        rows = [f"{line}\t{text}\t{name}" for line, text in enumerate(sentences)]
        lines = "\n".join([*rows, f"{len(rows)}\t"])
        pages.append({"id": titles[name], "text": " ".join(sentences), "lines": lines})

    def claim(number: int) -> Record:
        name, label, line = pick(names), pick(VERDICTS), pick(range(len(_FACTS)))
        subject = name if uniform() < 0.7 else pick(_SYLLABLES).title() + name[2:]
        cited = [(name, line)]
        if uniform() < 0.1:
            subject = f"{partners[name]} , the partner of {subject} ,"
            cited = [(partners[name], line), (name, len(_FACTS))]
        verb, value = facts[cited[0][0]][line]
        if label == "REFUTES":
            value = pick([other for other in _FACTS[verb] if other != value])
        evidence: list[list[Any]] = [
            [number, number, unicodedata.normalize("NFD", titles[page]), at] for page, at in cited
        ]
        statement, verifiable = f"{verb} {value}", "VERIFIABLE"
        if label == "NOT ENOUGH INFO":
            statement, verifiable = pick(_UNRECORDED), "NOT VERIFIABLE"
            evidence = [[number, None, None, None]]
        text = f"{subject} {statement}.".replace(" ,", ",")
        record = {"id": number, "verifiable": verifiable, "label": label, "claim": text}
        return record | {"evidence": [evidence]}

    numbers = iter(range(sum(_CLAIMS.values())))
    splits = {name: [claim(next(numbers)) for _ in range(size)] for name, size in _CLAIMS.items()}
    return {**splits, "pages": pages}
