"""Every DataModule shares its epochs among ranks, under each way of launching them."""

import socket
import subprocess
import sys
from collections import Counter
from itertools import chain, zip_longest

import pytest
import torch

from freshbatch.core.loader import FixedLoader
from tests.conftest import ROOT
from tests.contract.cases import CASES, equal, one_pass
from tests.contract.shared_evaluation import SHARED, WHOLE, evaluate
from tests.helpers import quiet_trainer

PROGRAM = ROOT / "tests" / "contract" / "programs" / "ranks.py"
# Starting a process costs seconds of imports. Lightning's forkserver method pickles and launches
# as ddp_spawn does, so it takes the cases that ddp_spawn has no time for.
LAUNCHES = {"ddp": CASES, "ddp_fork": CASES, "torchrun": CASES, "forkserver": CASES}
LAUNCHES["ddp_spawn"] = ["graph"]
POOLED = {"sequence", "two_tower"}  # their batches end in neg, neg_mask and log_q


def torchrun_nodes(folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    run = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    meet = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [[*run, *meet, f"--node-rank={node}", PROGRAM, folder, "ddp", "2"] for node in (0, 1)]


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folders = {}

    def launch(how):
        if how not in folders:
            folders[how] = folder = tmp_path_factory.mktemp(how)
            commands = [[sys.executable, PROGRAM, folder, how, "1", *LAUNCHES[how]]]
            commands = torchrun_nodes(folder) if how == "torchrun" else commands
            processes = [subprocess.Popen(command, cwd=folder) for command in commands]
            try:
                assert [process.wait(300) for process in processes] == [0] * len(processes)
            finally:
                for process in processes:
                    process.kill()
        return folders[how]

    return launch


def reports(folder, name):
    return [torch.load(folder / f"{name}-{rank}.pt") for rank in (0, 1)]


def examples(batches, name):
    """Each example as text. Padding and pools are left out, as they depend on the batch."""
    if name == "neighbor":  # a seed, with the edges that were drawn for it
        return Counter(
            (int(seed), *e_id[edge_index[1] == row].tolist())
            for seeds, *_, edge_index, e_id in batches
            for row, seed in enumerate(seeds)
        )
    batches = [batch[:-3] if name in POOLED else batch for batch in batches]
    return Counter(
        str([column[row][column[row] != 0].tolist() for column in batch if column.ndim < 4])
        for batch in batches
        for row in range(len(batch[0]))
    )


@pytest.mark.parametrize(("how", "name"), [(h, n) for h, names in LAUNCHES.items() for n in names])
def test_ranks_share_the_epoch_and_agree_with_one_process(launched, how, name):
    case, ranks = CASES[name], reports(launched(how), name)
    whole = one_pass(case.datamodule().train_dataloader())
    assert sum(len(batch[0]) for batch in whole) % 2 == 1, "the size must not divide"

    assert ranks[0]["seen"].keys() == ranks[1]["seen"].keys()
    shares = [[b for (epoch, _), b in rank["seen"].items() if epoch == 0] for rank in ranks]
    at = slice(None if name == "sequence" else 1)  # buckets put their short batch anywhere
    assert {max(len(b[0]) for b in share[at]) for share in shares} == {case.options["batch_size"]}
    assert examples(shares[0], name) + examples(shares[1], name) == examples(whole, name)
    if name in POOLED:
        assert not any(torch.equal(one[-3], other[-3]) for one, other in zip(*shares, strict=True))

    model, datamodule = case.fresh_model(), case.datamodule()
    model.load_state_dict(ranks[0]["weights"])
    assert all(
        equal(value.data, ranks[1]["weights"][key]) for key, value in model.named_parameters()
    )
    (alone,) = quiet_trainer().validate(model, datamodule=datamodule, verbose=False)
    for rank in ranks:
        assert {key: float(rank["metrics"][key]) for key in alone} == pytest.approx(alone, 1e-6)

    if ranks[0]["mined"] is not None:
        datamodule.resample(2, scorer=model)
        assert equal([rank["mined"] for rank in ranks], [datamodule._mining.result] * 2)
        for (first, total), (second, _) in zip(*(r["mined_parts"] for r in ranks), strict=True):
            assert first + second == total


@pytest.mark.parametrize("name", SHARED | WHOLE)
def test_ranks_evaluate_and_predict_exactly_as_one_process_does(launched, name):
    ranks = [results[name] for results in reports(launched("ddp"), "evaluations")]
    metrics, predictions, batches = evaluate(name)
    for own_metrics, own_predictions, _ in ranks:
        assert own_metrics == metrics
        assert equal(own_predictions, predictions)
    validated, predicted = zip(*(own_batches for _, _, own_batches in ranks), strict=True)
    shares = [((count + 1) // 2, max(1, count // 2)) for count in batches]
    whole = [(count, count) for count in batches]
    assert validated == (shares if name in SHARED else whole)[0]
    shares_prediction = name in {*SHARED, "plain mean"} - {"asks"}
    assert predicted == (shares if shares_prediction else whole)[1]


@pytest.mark.parametrize("ranks", [2, 3, 7])
@pytest.mark.parametrize("batch_size", [1, 50, 1000])
def test_the_shares_of_an_evaluation_take_turns_and_cover_it(ranks, batch_size):
    loader = FixedLoader.of_slices(229, batch_size, range(229).__getitem__)
    shares = [loader.share(rank, ranks) for rank in range(ranks)]
    in_turn = chain.from_iterable(zip_longest(*shares, fillvalue=()))
    assert list(chain.from_iterable(in_turn)) == list(range(229))
    assert {share.shortest_share for share in shares} == {min(map(len, shares))} != {0}


@pytest.mark.parametrize("name", CASES)
def test_ranks_resume_in_mid_epoch(launched, name):
    unbroken, resumed = (reports(launched("ddp"), run) for run in (name, f"{name}-resumed"))
    assert equal(resumed[0]["weights"], unbroken[0]["weights"])
    for rank in (0, 1):
        assert list(resumed[rank]["seen"]) == [(1, 1), (1, 2)]
        assert equal(
            list(resumed[rank]["seen"].values()), list(unbroken[rank]["seen"].values())[4:]
        )


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("ranks", "drop_last"), [(3, False), (4, False), (2, True)])
def test_shares_without_a_trainer(name, ranks, drop_last, monkeypatch):
    case, shares = CASES[name], []
    whole = examples(one_pass(case.datamodule().train_dataloader()), name)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: ranks)
    for rank in range(ranks):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        shares.append(one_pass(case.datamodule(drop_last=drop_last).train_dataloader()))
    assert len(set(map(len, shares))) == 1
    together = sum((examples(share, name) for share in shares), Counter())
    if drop_last:
        assert {len(batch[0]) for share in shares for batch in share} == {
            case.options["batch_size"]
        }
        assert together < whole
        assert whole.total() - together.total() < ranks * case.options["batch_size"]
    else:
        assert together == whole
