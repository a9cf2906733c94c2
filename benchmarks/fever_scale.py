"""Set-up time and peak memory at FEVER's size, on synthetic titles and claims.

python benchmarks/fever_scale.py FOLDER [--titles 5400000 --claims 145000]

Each set-up runs in a process of its own, first with an empty cache and then from it.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_PAGES_PER_SHARD = 50_000
_DISTINCT_WORDS = 3_000_000
# Claims are full of these, and their long lists of titles are what makes retrieval slow.
_COMMON = ["of", "the", "in", "and", "film", "a", "is", "was", "by", "for", "to", "an"]


def generate(folder: Path, num_titles: int, num_claims: int) -> None:
    """Words follow Zipf's law, so that the commonest is in about a sixth of the titles."""
    random = np.random.default_rng(0)
    letters = np.frombuffer(b"eeeeaaatttoooiiinnnsssrrhhllddccumfpgwybvkxjqz", np.uint8)
    spellings = random.choice(letters, (_DISTINCT_WORDS, 11))
    spellings[np.arange(11) >= random.integers(4, 12, (_DISTINCT_WORDS, 1))] = 0
    lexicon = _COMMON + [word.decode().title() for word in spellings.view("S11").ravel().tolist()]
    shares = np.cumsum(1 / np.arange(1, len(lexicon) + 1))

    def phrases(lengths: list[int], between: str) -> list[str]:
        ranks = iter(np.searchsorted(shares, random.random(sum(lengths)) * shares[-1]).tolist())
        return [between.join([lexicon[next(ranks)] for _ in range(n)]) for n in lengths]

    distinct: dict[str, None] = {}
    while len(distinct) < num_titles:
        distinct.update(dict.fromkeys(phrases((1 + random.poisson(1.7, 100_000)).tolist(), "_")))
    titles = sorted(list(distinct)[:num_titles])
    (folder / "wiki-pages").mkdir(parents=True)
    for shard, start in enumerate(range(0, num_titles, _PAGES_PER_SHARD), 1):
        pages = (
            f'{{"id": "{title}", "text": "{title} .", "lines": "0\\t{title} ."}}\n'
            for title in titles[start : start + _PAGES_PER_SHARD]
        )
        (folder / "wiki-pages" / f"wiki-{shard:03}.jsonl").write_text("".join(pages))
    first_id = 0
    for split, count in {"train": num_claims, "dev": 9999, "test": 9999}.items():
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


def set_up(folder: Path, name: str) -> None:
    from freshbatch import FeverDataModule

    start = time.perf_counter()
    datamodule = FeverDataModule(folder)
    datamodule.setup("fit")
    ready = time.perf_counter()
    batches = sum(1 for _ in datamodule.train_dataloader())
    epoch = time.perf_counter() - ready
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    print(f"Synthetic: {datamodule.summary().splitlines()[1]}")
    print(f"{name}: set-up {ready - start:.1f} s, {batches:,} batches {epoch:.1f} s, ", end="")
    print(f"peak memory {gigabytes:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data is, or is to be generated")
    parser.add_argument("--titles", type=int, default=5_400_000)
    parser.add_argument("--claims", type=int, default=145_000)
    parser.add_argument("--step", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step == "generate":
        generate(arguments.folder, arguments.titles, arguments.claims)
    elif arguments.step:
        set_up(arguments.folder, arguments.step)
    else:
        steps = ["empty cache", "from the cache"]
        with tempfile.TemporaryDirectory() as cache:
            for step in steps if arguments.folder.exists() else ["generate", *steps]:
                environment = os.environ | {"FRESHBATCH_CACHE": cache}
                command = [sys.executable, *sys.argv, "--step", step]
                subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
