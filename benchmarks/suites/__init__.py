"""Each suite is a function from the settings to its cases."""

from collections.abc import Callable, Iterable

from plan import Case, Settings

from suites import (
    costs,
    evaluation,
    fever,
    fever_scale,
    graphs,
    links,
    loader,
    neighbors,
    pairs,
    reading,
    retail,
    search,
    sequences,
    serving,
    shared,
    sparse,
    stored,
    training,
    warps,
)

# In the order of running. Start-up comes first, as it must find the kernels' cache empty.
SUITES: dict[str, Callable[[Settings], Iterable[Case]]] = {
    "startup": loader.startup,
    "making": pairs.making,
    "bpr": pairs.bpr,
    "observation": pairs.observation,
    "user_batch": pairs.user_batch,
    "sequence": sequences.loaders,
    "itemset": pairs.itemset,
    "link": links.cases,
    "graph": graphs.cases,
    "neighbor": neighbors.cases,
    "fever": fever.cases,
    "weighted": pairs.weighted,
    "shared": shared.cases,
    "costs": costs.cases,
    "handout": loader.handout,
    "share": training.share,
    "fast_step": training.fast_step,
    "evaluation": evaluation.cases,
    "predict_memory": evaluation.memory,
    "serving": serving.cases,
    "warps": warps.cases,
    "sparse": sparse.cases,
    "retail": retail.cases,
    "search": search.cases,
    "beauty": sequences.learning,
    "reading": reading.cases,
    "cache": stored.cases,
    "fever_scale": fever_scale.cases,
}


def default_suites(device: str) -> list[str]:
    elsewhere = {"making", "fast_step", "warps"} if device == "cpu" else {"retail", "beauty"}
    long = {"predict_memory", "sparse", "reading", "cache", "fever_scale", "search"}
    return [name for name in SUITES if name not in long | elsewhere]
