"""Synthetic titles and claims in FEVER's layout, at any size."""

import json
from pathlib import Path

import numpy as np

_PAGES_PER_SHARD = 50_000
_WORDS_PER_TITLE = 5 / 9
# Claims are full of these, and their long lists of titles are what makes retrieval slow.
_COMMON = ["of", "the", "in", "and", "film", "a", "is", "was", "by", "for", "to", "an"]


def write_claims(folder: Path, num_titles: int, num_claims: int, held_out: int) -> None:
    """Words follow Zipf's law, so that the commonest is in about a sixth of the titles."""
    random = np.random.default_rng(0)
    words = round(num_titles * _WORDS_PER_TITLE)
    letters = np.frombuffer(b"eeeeaaatttoooiiinnnsssrrhhllddccumfpgwybvkxjqz", np.uint8)
    spellings = random.choice(letters, (words, 11))
    spellings[np.arange(11) >= random.integers(4, 12, (words, 1))] = 0
    lexicon = _COMMON + [word.decode().title() for word in spellings.view("S11").ravel().tolist()]
    shares = np.cumsum(1 / np.arange(1, len(lexicon) + 1))

    def phrases(lengths: list[int], between: str) -> list[str]:
        ranks = iter(np.searchsorted(shares, random.random(sum(lengths)) * shares[-1]).tolist())
        return [between.join([lexicon[next(ranks)] for _ in range(n)]) for n in lengths]

    distinct: dict[str, None] = {}
    while len(distinct) < num_titles:
        lengths = 1 + random.poisson(1.7, min(num_titles, 100_000))
        distinct.update(dict.fromkeys(phrases(lengths.tolist(), "_")))
    titles = sorted(list(distinct)[:num_titles])
    (folder / "wiki-pages").mkdir(parents=True)
    for shard, start in enumerate(range(0, num_titles, _PAGES_PER_SHARD), 1):
        pages = (
            f'{{"id": "{title}", "text": "{title} .", "lines": "0\\t{title} ."}}\n'
            for title in titles[start : start + _PAGES_PER_SHARD]
        )
        (folder / "wiki-pages" / f"wiki-{shard:03}.jsonl").write_text("".join(pages))
    first_id = 0
    for split, count in {"train": num_claims, "dev": held_out, "test": held_out}.items():
        cited = [titles[page] for page in random.integers(num_titles, size=count)]
        claims = (
            {
                "id": first_id + at,
                "label": "SUPPORTS",
                "claim": f"{cited[at].replace('_', ' ')} {rest}.",
                "evidence": [[[0, 0, cited[at], 0]]],
            }
            for at, rest in enumerate(phrases((3 + random.poisson(3, count)).tolist(), " "))
        )
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(c) + "\n" for c in claims))
        first_id += count
