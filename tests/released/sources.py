"""Small synthetic data sets. Every record and checkpoint depends on them, so never change one.

They come from integer arithmetic alone, and their floats are small multiples of 1/8. They are
therefore the same on every CPU and with every version of NumPy and torch.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch

from freshbatch import ItemSet, ItemSetDict

NUM_PAGES = 16
_WORDS = ("oak", "river", "stone", "amber", "north", "violin", "harbour", "fox", "mint")
_VERDICTS = ("SUPPORTS", "REFUTES", "SUPPORTS", "SUPPORTS", "NOT ENOUGH INFO")


def scramble(*numbers):
    """A whole number below 2**31 that looks random, and depends on all of `numbers`."""
    state = 1
    for number in numbers:
        state = (state * 48271 + number + 11) ** 3 % 2147483647
    return state


def click_rows():
    """Thirteen users with 1 to 13 of 23 items each. Some times are tied and some pairs repeat."""
    pairs = [(user, (5 * user + 3 * step) % 23) for user in range(13) for step in range(user + 1)]
    return [
        {
            "user": f"u{user}",
            "item": f"i{item}",
            "rating": 1 + scramble(row, 0) % 5,
            "timestamp": 1_600_000_000 + 86_400 * (scramble(row, 1) % 30),
        }
        for row, (user, item) in enumerate(pairs + pairs[::10])
    ]


def clicks():
    return pa.Table.from_pylist(click_rows())


def clicks_with_split_column():
    names = ("train", "train", "val", "train", "test")
    return clicks().append_column("split", [[names[row % 5] for row in range(len(clicks()))]])


def clicks_in_parts(*names):
    """Every fifth row goes to each of the held-out parts in `names`, and the rest to training."""
    parts = {name: [] for name in ("train", *names)}
    for number, row in enumerate(click_rows()):
        parts[names[number % 5] if number % 5 < len(names) else "train"].append(row)
    return {name: pa.Table.from_pylist(rows) for name, rows in parts.items()}


def click_array():
    return np.array([[int(r["user"][1:]), int(r["item"][1:]), r["rating"]] for r in click_rows()])


def click_matrix():
    user, item, rating = click_array().T
    return scipy.sparse.coo_array((rating, (user, item)), shape=(15, 25))


def _title(page):
    return f"{_WORDS[page % 9].title()}_{page}"


def pages():
    records = []
    for page in range(NUM_PAGES):
        lines = [f"{_WORDS[scramble(page, line) % 9]} {'ab'[line]} ." for line in range(2)]
        numbered = "\n".join(f"{line}\t{text}" for line, text in enumerate(lines))
        records.append({"id": _title(page), "text": " ".join(lines), "lines": numbered})
    return records


def claims(count=30):
    """Claims with one or two evidence sets of one or two sentences, or with no evidence."""
    records = []
    for number in range(count):
        label, page = _VERDICTS[number % 5], 7 * number % NUM_PAGES
        sets = [
            [
                [0, 0, _title((page + 3 * group + member) % NUM_PAGES), (number + member) % 2]
                for member in range(1 + (number % 4 == 1))
            ]
            for group in range(1 + (number % 3 == 2))
        ]
        evidence = [[[0, None, None, None]]] if label == "NOT ENOUGH INFO" else sets
        text = f"{_WORDS[page % 9]} {page} is {_WORDS[scramble(number) % 9]} {number} ."
        records.append({"id": 100 + number, "label": label, "claim": text, "evidence": evidence})
    return records


def candidates():
    """A list of three to eight pages for each claim."""
    return [
        {"id": 100 + n, "candidates": [_title((n + 5 * k) % NUM_PAGES) for k in range(3 + n % 6)]}
        for n in range(30)
    ]


def fever():
    """Claims that come unsplit, with candidate lists. The last two repeat an earlier text."""
    records = claims()
    for repeat, first in ((28, 3), (29, 6)):
        records[repeat]["claim"] = records[first]["claim"]
    return {"claims": records, "pages": pages(), "candidates": candidates()}


def fever_without_candidates():
    return {"claims": claims(), "pages": pages()}


def fever_in_parts():
    records = claims()
    parts = {"train": records[:20], "val": records[20:25], "test": records[25:]}
    return parts | {"pages": pages(), "candidates": candidates()}


def _eighths(rows, columns, salt):
    cells = [[scramble(salt, r, c) % 17 - 8 for c in range(columns)] for r in range(rows)]
    return torch.tensor(cells, dtype=torch.float32).reshape(rows, columns) / 8


def _path_edges(nodes):
    forward = [(node, node + 1) for node in range(nodes - 1)]
    return forward + [(tail, head) for head, tail in forward]


def _graph_size(number):
    return 3 + scramble(number, 2) % 5


def graphs(count=30):
    """Paths of three to seven nodes, in three classes of unequal size."""
    records = []
    for number in range(count):
        nodes = _graph_size(number)
        edges = torch.tensor(_path_edges(nodes)).T
        records.append(
            {
                "x": _eighths(nodes, 2, number),
                "edge_index": edges,
                "edge_attr": _eighths(edges.shape[1], 1, -number),
                "y": (0, 1, 0, 2, 0, 1, 0)[number % 7],
            }
        )
    return records


def graphs_with_values(count=30):
    """A float target that is different for each graph."""
    return [graph | {"y": number / 8} for number, graph in enumerate(graphs(count))]


def graphs_with_node_labels(count=30):
    return [graph | {"y": torch.arange(len(graph["x"])) % 3} for graph in graphs(count)]


def graphs_without_features():
    return [{"edge_index": graph["edge_index"], "y": graph["y"]} for graph in graphs()]


def graphs_in_parts():
    return {"train": graphs()[:20], "val": graphs()[20:25], "test": graphs()[25:]}


def typed_graphs():
    return [
        {
            "paper": {"x": graph["x"]},
            "author": {"x": _eighths(2, 3, number)},
            ("paper", "cites", "paper"): {"edge_index": graph["edge_index"]},
            ("author", "writes", "paper"): {"edge_index": torch.tensor([[0, 1, 1], [0, 1, 2]])},
        }
        for number, graph in enumerate(graphs())
    ]


def edges(count=60):
    """Distinct directed pairs of 17 nodes, with no loops. At most 136 can be had."""
    return torch.tensor([[n % 17, (n % 17 + 1 + n // 17) % 17] for n in range(count)])


def triples():
    head, tail = edges().T
    return torch.stack([head, (head * tail) % 3, tail], dim=1)


def triples_in_parts():
    return {"train": triples()[:44], "val": triples()[44:52], "test": triples()[52:]}


def typed_edges():
    likes = torch.tensor([[n % 7, (3 * n + n // 7) % 11] for n in range(28)])
    return ItemSetDict({"user:like:item": ItemSet(likes), "item:near:item": ItemSet(edges(25))})


def items(count=40):
    return ItemSet((_eighths(count, 3, 5), torch.arange(count) % 3), ("features", "labels"))


def unnamed_items():
    return ItemSet((30, edges(30)))


def typed_items():
    return ItemSetDict({"user": items(25), "item": items(14)})


def items_in_parts():
    return {"train": items(30), "val": items(7), "test": items(5)}


def write_files():
    """Write a source of each kind into the current folder."""
    rows = [click_rows()[0].keys(), *(row.values() for row in click_rows())]
    _write("clicks.csv", (",".join(map(str, row)) for row in rows))

    parts = fever_in_parts()
    names = {"val": "dev", "pages": "wiki-pages/wiki-001"}
    for name, records in parts.items():
        _write(f"claims/{names.get(name, name)}.jsonl", map(json.dumps, records))

    first, pairs, owners = 1, [], []
    for number in range(30):
        nodes = _graph_size(number)
        pairs += [f"{first + head}, {first + tail}" for head, tail in _path_edges(nodes)]
        owners += [number + 1] * nodes
        first += nodes
    _write("PATHS/PATHS_A.txt", pairs)
    _write("PATHS/PATHS_graph_indicator.txt", owners)
    _write("PATHS/PATHS_graph_labels.txt", ((-1, 4, 4)[number % 3] for number in range(30)))
    _write("PATHS/PATHS_node_labels.txt", (scramble(node) % 3 for node in range(len(owners))))

    facts = (f"e{head}\tr{relation}\te{tail}" for head, relation, tail in triples().tolist())
    _write("triples.tsv", ["head\trelation\ttail", *facts])
    _write("pairs.csv", ["source,target", *(f"n{a},n{b}" for a, b in edges().tolist())])

    features, labels = items()[:]
    np.savez("points.npz", features=features.numpy(), labels=labels.numpy())


def _write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
