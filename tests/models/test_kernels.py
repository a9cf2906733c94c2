"""The CPU kernels and the table optimiser, each against plain torch."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from freshbatch import DataError
from freshbatch.models import MatrixFactorization, NeuMF
from freshbatch.models.common.embedding import lookup, row_dots
from freshbatch.models.common.table_adam import TableAdam
from freshbatch.models.recsys.bpr_loss import bpr_terms
from freshbatch.ops import host
from tests.helpers import same
from tests.models.helpers import TABLE_MODELS, fit

SEEDS = st.integers(0, 10**6)


def with_gradients(function, *tables):
    tables = [table.clone().requires_grad_() for table in tables]
    result = function(*tables)
    weights = torch.linspace(-1, 2, result.numel()).view_as(result)
    return [result, *(g.to_dense() for g in torch.autograd.grad((result * weights).sum(), tables))]


@given(SEEDS, st.integers(1, 70))
def test_a_lookup_has_torchs_bits(seed, width):
    torch.manual_seed(seed)
    table, index = torch.randn(width, 9).T, torch.randint(9, (30, 4))[:, ::2]
    expected = with_gradients(lambda table: functional.embedding(index, table), table)
    assert same(with_gradients(lambda table: lookup(table, index), table), expected)


@given(SEEDS, st.integers(1, 70), st.sampled_from([5, 500]), st.booleans(), st.booleans())
def test_row_dots_follow_the_formula(seed, width, rows, sparse, in_kernel):
    torch.manual_seed(seed)
    dtype = torch.float32 if in_kernel else torch.float64
    tables = torch.randn(7, width, dtype=dtype), torch.randn(rows, width, dtype=dtype)
    index = torch.randint(rows, (7, 3))
    torch.testing.assert_close(
        with_gradients(lambda query, table: row_dots(query, table, index, sparse), *tables),
        with_gradients(lambda query, table: (query[:, None] * table[index]).sum(-1), *tables),
    )


@given(SEEDS, st.integers(1, 70), st.integers(1, 3), st.booleans(), st.booleans())
def test_the_bpr_terms_follow_the_formula(seed, width, negatives, sparse, in_kernel):
    torch.manual_seed(seed)
    tables = torch.randn(2, 6, width, dtype=torch.float32 if in_kernel else torch.float64)
    user, pos, neg = triples = *torch.randint(6, (2, 20)), torch.randint(6, (20, negatives))

    def formula(users, items):
        u, p, n = users[user, None], items[pos, None], items[neg]
        ranking = -functional.logsigmoid((u * p).sum(-1) - (u * n).sum(-1))
        return torch.stack([ranking.mean(), (u**2 + p**2 + n**2).sum(-1).mean()])

    ours = with_gradients(lambda *both: torch.stack(bpr_terms(*both, triples, sparse)), *tables)
    torch.testing.assert_close(ours, with_gradients(formula, *tables), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("sparse", [False, True])
def test_tables_too_large_for_the_cache_get_the_same_gradients(sparse):
    torch.manual_seed(0)
    small, triples = torch.randn(2, 6, 70), (*torch.randint(6, (2, 20)), torch.randint(6, (20, 2)))

    def terms(*tables):
        torch.manual_seed(0)
        return with_gradients(lambda *both: torch.stack(bpr_terms(*both, triples, sparse)), *tables)

    large = terms(*functional.pad(small, (0, 0, 0, 20_000)))
    assert all(torch.equal(a[:6], b) for a, b in zip(large, terms(*small), strict=True))
    assert not any(gradient[6:].any() for gradient in large)


@pytest.mark.parametrize("bad", [-1, 500])
@pytest.mark.parametrize("column", range(3))
def test_an_index_outside_the_model_is_an_error(column, bad):
    model, batch = MatrixFactorization(500, 500), torch.zeros(3, 2, dtype=torch.int64)
    batch[column, 1] = bad
    with pytest.raises(IndexError):
        model.training_step(tuple(batch), 0)
    with pytest.raises(IndexError):
        model.score_items(batch[0], batch[1:].T)


def test_columns_of_unequal_length_are_refused():
    model, long, short = MatrixFactorization(3, 3), torch.arange(2), torch.arange(1)
    with pytest.raises(DataError, match=r"\[\[2\], \[1\], \[2\]\]"):
        model.training_step((long, short, long), 0)
    with pytest.raises(DataError, match="2 queries"):
        model.score_items(long, short.expand(3, 1))


def test_a_model_can_still_be_compiled():
    model, index = NeuMF(3, 3), torch.arange(3)
    compiled = torch.compile(model.forward, backend="eager", fullgraph=True)
    assert torch.equal(compiled(index, index), model(index, index))


def stepped(kind, gradients, **options):
    weight = torch.linspace(-1, 1, 30).view(6, 5).clone().requires_grad_()
    optimizer = kind([weight], lr=0.1, **options)
    for gradient in gradients:
        weight.grad = gradient
        optimizer.step()
    return weight.detach()


@pytest.mark.parametrize("on_host", [True, False])
def test_table_adam_is_adamw_on_dense_gradients_and_lazy_on_sparse_ones(monkeypatch, on_host):
    monkeypatch.setattr(host, "is_readable", lambda tensor: on_host)
    torch.manual_seed(0)
    dense, options = torch.randn(9, 6, 5), {"weight_decay": 0.3, "fused": True}
    adams = TableAdam, torch.optim.AdamW
    torch.testing.assert_close(*(stepped(kind, dense, **options) for kind in adams))

    def sparse(index):
        return torch.sparse_coo_tensor(index[None], torch.randn(len(index), 5), (6, 5))

    with torch.sparse.check_sparse_tensor_invariants():
        some = [sparse(torch.randint(5, (4,))) for _ in range(9)]
        all_but_last = [sparse(torch.randperm(15) % 5) for _ in range(9)]
    lazy = stepped(TableAdam, some, weight_decay=0, fused=True)
    torch.testing.assert_close(lazy, stepped(torch.optim.SparseAdam, some), atol=1e-4, rtol=0)
    lazy = stepped(TableAdam, all_but_last, **options)
    full = stepped(torch.optim.AdamW, [g.to_dense() for g in all_but_last], **options)
    torch.testing.assert_close(lazy[:5], full[:5])
    assert torch.equal(lazy[5], stepped(TableAdam, [])[5])


@pytest.mark.parametrize("name", TABLE_MODELS)
def test_a_sparse_first_step_is_the_dense_one(name):
    options = {"weight_decay": 0} if name == "neumf" else {}
    sparse, dense = (fit(name, options | {"sparse": flag}, max_steps=1) for flag in (True, False))
    assert any(weight.grad.is_sparse for weight in sparse.parameters())
    torch.testing.assert_close(sparse.state_dict(), dense.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("sparse", [False, True])
def test_checkpoints_pass_between_sparse_and_dense_runs(tmp_path, sparse):
    fit("neumf", {"sparse": sparse}).trainer.save_checkpoint(tmp_path / "a.ckpt")
    resumed = fit("neumf", {"sparse": not sparse}, tmp_path / "a.ckpt", max_epochs=3)
    steps = {int(state["step"]) for state in resumed.trainer.optimizers[0].state.values()}
    assert steps == {resumed.global_step}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", ["mf", "neumf", "complex"])
def test_training_repeats_to_the_bit_on_several_threads(name, sparse):
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        runs = (fit(name, {"sparse": sparse, "dim": 256}, max_steps=3) for _ in range(2))
        assert same(*(model.parameters() for model in runs))
    finally:
        torch.set_num_threads(threads)
