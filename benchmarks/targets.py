"""The targets, and whether the cases of a run meet them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Literal

from baselines.processes import CPU_SECONDS, NDCG
from baselines.with_rectools import VALIDATION_NDCG
from plan import OURS
from suites.costs import DENSE_LOOKUP, GROWING, SMALL, TEN_TIMES
from suites.evaluation import GROWTH, IMPLICIT, MULTIPLICATION, SHAPES, STAGES
from suites.graphs import AS_DATALOADER, PYG, PYG_WORKERS, TRANSFORMS
from suites.loader import CUT_FROM_CHUNKS, DATAMODULES
from suites.neighbors import FANOUTS, LARGER, NEIGHBOR_LOADER, case_key
from suites.pairs import GROUPED, TORCH_BACKEND, UNCHECKED
from suites.retail import IMPATIENT
from suites.search import BEST, MOST_OVERHEAD, TRIALS, UNPRUNED
from suites.sequences import GOAL, LONGER, MORE_USERS, RECTOOLS
from suites.serving import CALLS, PRODUCT, WIDTHS
from suites.shared import ISIN, STEP
from suites.stored import HIT, NO_CACHE
from suites.training import DEFAULT_STEP, FAST_STEP, SHARE
from table import TIMES

Row = Mapping[str, Any]
RETAIL_NDCG = 0.116


@dataclass(frozen=True)
class Target:
    """`figure` takes the rows named by `rows`, and gives None if they cannot tell.

    Falling short of an aim is reported, and is no failure.
    """

    work: str
    case: str
    rows: tuple[str, ...]
    figure: Callable[..., float | None]
    bound: Literal["≥", "≤"]
    limit: float
    unit: str
    device: str | None = None
    is_aim: bool = False


def _speed_up(ours: Row, *others: Row) -> float:
    return float(min(other["median_seconds"] for other in others) / ours["median_seconds"])


def _faster(device: str, work: str, case: str, limit: float, *rows: str, us: str = OURS) -> Target:
    return Target(work, case, (us, *rows), _speed_up, "≥", limit, TIMES, device)


def _retail(ours: Row, recbole: Row) -> float:
    has_arrived = ours["facts"][NDCG] >= RETAIL_NDCG
    return float(recbole["facts"][CPU_SECONDS] / ours["facts"][CPU_SECONDS]) if has_arrived else 0


def _sooner(ours: Row, peer: Row) -> float | None:
    """None if the peer stopped short of the goal, as its time would then mean nothing."""
    if peer["facts"][VALIDATION_NDCG] < GOAL:
        return None
    return _speed_up(ours, peer) if ours["facts"][VALIDATION_NDCG] >= GOAL else 0


def _bytes_each(count: int, field: str, row: Row) -> float | None:
    return None if row[field] is None else row[field] / count


def _billions_a_second(row: Row) -> float:
    return float(row["negatives"] / row["median_seconds"] / 1e9)


def _microseconds_each(row: Row) -> float:
    return float(row["median_seconds"] / row["batches"] * 1e6)


def _percent(row: Row) -> float:
    return float(100 * row["facts"][SHARE])


def _percent_of(ours: Row, whole: Row) -> float:
    return 100 / _speed_up(ours, whole)


def _growth(row: Row) -> float | None:
    growth: float | None = row["facts"].get(GROWTH)
    return growth


def _seconds(row: Row) -> float:
    return float(row["median_seconds"])


def _beyond_twice(ours: Row, product: Row) -> float:
    return 1000 * (_seconds(ours) - 2 * _seconds(product)) / CALLS


def _percent_below(ours: Row, other: Row) -> float:
    return float(100 * (1 - ours["facts"][BEST] / other["facts"][BEST]))


def _overhead(row: Row) -> float:
    return float(row["facts"][MOST_OVERHEAD])


def _targets() -> Iterator[Target]:
    cpu, gpu = partial(_faster, "cpu"), partial(_faster, "cuda")
    yield cpu("CPU epoch, 1M pairs, against unchecked torch", "bpr/1M", 4, UNCHECKED)
    yield cpu("CPU epoch, 1M pairs, against LensKit", "bpr/1M", 6, "LensKit")
    yield cpu("The same in LensKit's grouped layout", "bpr/1M", 6, "LensKit", us=GROUPED)
    yield cpu("CPU epoch, 1M pairs, against RecBole", "bpr/1M", 25, "RecBole")
    yield cpu("CPU epoch, 20M pairs, against unchecked torch", "bpr/20M", 3, UNCHECKED)
    for size in ("20M", "200M"):
        work, case = f"GPU, making an epoch of {size} pairs, against", f"making/{size}"
        yield gpu(f"{work} unchecked torch", case, 2, UNCHECKED)
        yield gpu(f"{work} the torch back end", case, 4, TORCH_BACKEND)
        yield replace(gpu(f"{work} unchecked torch, the aim", case, 5, UNCHECKED), is_aim=True)
        work = f"GPU, exact triples a second from {size} pairs, the aim"
        yield Target(work, case, (OURS,), _billions_a_second, "≥", 10, " billion", "cuda", True)
    yield gpu("GPU, dense graph epoch, against PyG at its best", "graph", 30, PYG, PYG_WORKERS)
    work = "GPU, BPR training epoch with the fast step, against the default"
    yield gpu(work, "fast_step", 3, DEFAULT_STEP, us=FAST_STEP)
    for name in CUT_FROM_CHUNKS:
        work = f"Loader's time per batch, `{name}`"
        yield Target(work, "handout", (name,), _microseconds_each, "≤", 5, " µs")
    for name in DATAMODULES:
        work = f"Loader's share of a training step, `{name}`"
        yield Target(work, "share", (name,), _percent, "≤", 3 if name == "sequence" else 5, "%")
    for name in ("bpr", "observation", "link"):
        work = f"Memory held per pair at 20M, index included, `{name}`"
        held = partial(_bytes_each, 20_000_000, "held_bytes")
        yield Target(work, f"{name}/20M", (OURS,), held, "≤", 24, " B")
    work = f"Online Retail, CPU seconds to test NDCG@10 {RETAIL_NDCG}, against RecBole"
    yield Target(work, "retail", (OURS, "RecBole"), _retail, "≥", 5, TIMES)
    work = "The same with `patience=1`, which stops as soon as validation stalls"
    yield Target(work, "retail", (IMPATIENT, "RecBole"), _retail, "≥", 5, TIMES)
    for name in DATAMODULES:
        work = f"First batch in a second process, `{name}`"
        yield Target(work, "startup/second", (name,), _seconds, "≤", 1, " s")

    yield cpu("CPU observations, 1M pairs, against unchecked torch", "observation/1M", 3, UNCHECKED)
    yield cpu("CPU links, 1M edges, against PyG", "link/1M", 10, "PyG")
    yield cpu("CPU links, 1M edges, 11% dense, against PyG", "link/dense/1M", 10, "PyG")
    for exponent in (0.75, 1):
        work = f"Cost of popularity negatives over uniform, exponent {exponent}"
        rows = f"{OURS}, uniform", f"{OURS}, exponent {exponent}"
        yield Target(work, "weighted/1M", rows, _speed_up, "≤", 2, TIMES)
    for (users, items), (stage, ours) in product(SHAPES, STAGES.items()):
        work = f"`Trainer.{stage}`, {users:,} users by {items:,} items"
        case, rows = f"evaluation/{users}x{items}", (MULTIPLICATION, ours)
        over = f"{work}, time over the multiplication's"
        yield Target(over, case, rows, _speed_up, "≤", 1.6, TIMES, "cpu")
        yield cpu(f"{work}, against implicit", case, 1.4, IMPLICIT, us=ours)
    work = "Extra peak memory while predicting for 100,000 users among 1M items"
    yield Target(work, "predict_memory", (OURS,), _growth, "≤", 300, " MB")
    work = "`recommend` for one user among 100,000 items, time beyond twice the product's"
    yield Target(work, "serving/100k", (OURS, PRODUCT), _beyond_twice, "≤", 1, " ms", "cpu")
    for dim in WIDTHS:
        work = f"Fitting ALS on Online Retail, {dim} dimensions, time over implicit's"
        case, rows = f"serving/als-retail-{dim}", (IMPLICIT, OURS)
        yield Target(work, case, rows, _speed_up, "≤", 1.5, TIMES, "cpu")
    for size in ("1M", "20M"):
        work, case = f"Shared pool and mask, {size} pairs,", f"shared/{size}"
        yield cpu(f"{work} against `torch.isin`", case, 5, ISIN)
        work = f"{work} share of the two-tower step"
        yield Target(work, case, (OURS, STEP), _percent_of, "≤", 10, "%", "cpu")
    yield cpu("CPU epoch of sequences, against RecTools", "sequence", 30, RECTOOLS)
    for larger in (MORE_USERS, LONGER):
        work = f"An epoch of sequences, time with {larger}"
        yield Target(work, "sequence/growth", (OURS, larger), _speed_up, "≤", 13, TIMES)
    work = f"SASRec on Beauty, time to a validation NDCG@10 of {GOAL}, against RecTools"
    yield Target(work, "beauty", (OURS, "RecTools"), _sooner, "≥", 10, TIMES, "cpu")
    for fanouts in FANOUTS:
        work, plain = f"Neighbourhoods at fan-outs {list(fanouts)}", case_key(fanouts, 0)
        yield cpu(f"{work}, against `NeighborLoader`", plain, 8, NEIGHBOR_LOADER)
        yield cpu("The same with 100 features", case_key(fanouts, 100), 3, NEIGHBOR_LOADER)
        work = f"{work}, time in ten times the graph"
        yield Target(work, plain, (OURS, LARGER), _speed_up, "≤", 2, TIMES, "cpu")
    for key, (what, *_) in GROWING.items():
        work = f"Time at ten times the size: {what}"
        yield Target(work, f"costs/{key}", (SMALL, TEN_TIMES), _speed_up, "≤", 13, TIMES)
    yield cpu("CPU links with node types, against unchecked torch", "costs/typed", 2, UNCHECKED)
    work, rows = "Cost of `is_training_pair` over a dense lookup", (DENSE_LOOKUP, OURS)
    yield Target(work, "costs/contains", rows, _speed_up, "≤", 1.5, TIMES, "cpu")
    yield cpu("`DensePaddingDataLoader`, against PyG", "graph", 1.5, PYG, us=AS_DATALOADER)
    yield cpu("CPU epoch of dense graphs, against PyG", "graph", 12, PYG)
    for key, what in TRANSFORMS.items():
        yield cpu(f"Batches of 64 with {what}, against PyG", f"graph/{key}", 5, PYG)
    work, rows = f"A search of {TRIALS} trials on Online Retail", (OURS, UNPRUNED)
    yield Target(f"{work}, time with pruning", "search", rows, _percent_of, "≤", 50, "%")
    work = "The same, best validation NDCG@10 lost to pruning"
    yield Target(work, "search", rows, _percent_below, "≤", 2, "%")
    work = "The same, longest overhead of a trial after the first"
    yield Target(work, "search", (UNPRUNED,), _overhead, "≤", 1, " s")
    for split in ("random", "time"):
        work, ours = f"Reading 10M rows, {split} split", f"{OURS}, {split} split"
        rows, peak = ("pyarrow", ours), partial(_bytes_each, 10_000_000, "peak_bytes")
        yield Target(f"{work}, time over pyarrow's", "reading/10M", rows, _speed_up, "≤", 3, TIMES)
        yield Target(f"{work}, peak memory a row", "reading/10M", (ours,), peak, "≤", 150, " B")
    for name in ("ratings.csv", "edges.csv", "graphs"):
        work = f"Set-up from the cache, against reading {name}"
        yield Target(work, f"cache/{name}", (HIT, NO_CACHE), _speed_up, "≥", 3, TIMES)


TARGETS = list(_targets())


def judge(run: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A verdict for every target. What did not run is "not measured", and never "met"."""
    verdicts = []
    for target in TARGETS:
        value, reason = _measure(target, run)
        status = "not measured"
        if value is not None:
            is_met = value >= target.limit if target.bound == "≥" else value <= target.limit
            status = "met" if is_met else "short of the aim" if target.is_aim else "missed"
        goal = {name: getattr(target, name) for name in ("work", "case", "bound", "limit", "unit")}
        verdicts.append(goal | {"value": value, "status": status, "reason": reason})
    return verdicts


def _measure(target: Target, run: Mapping[str, Any]) -> tuple[float | None, str | None]:
    if target.device not in (None, run["device"].partition(":")[0]):
        return None, f"needs --device {target.device}"
    if run["quick"]:
        return None, "a quick run"
    rows = run["cases"].get(target.case, {}).get("rows")
    if rows is None or not rows.keys() >= set(target.rows):
        return None, "not in this run"
    for name in target.rows:
        if rows[name]["status"] != "ok":
            return None, rows[name]["reason"]
    value = target.figure(*(rows[name] for name in target.rows))
    return value, "this system does not tell" if value is None else None
