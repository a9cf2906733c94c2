import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError
from freshbatch.core import words as words_module
from freshbatch.core.words import split_words
from freshbatch.fever.lexical import lexical_top
from freshbatch.ops import search_kernels
from tests.fever.helpers import claim, first, module, page

PAGES = [page("Cat"), page("Dog_house"), page("!!!")]


def trigrams(datamodule, text, row=0):
    words = zip(text.ids[row], text.mask[row], strict=True)
    return [[datamodule.vocabulary[i] for i in ids[mask]] for ids, mask in words if mask.any()]


def test_trigrams_keep_every_script(monkeypatch):
    monkeypatch.setattr(words_module, "_TEXTS_PER_BLOCK", 2)
    text = "A Cat's, Мир 東京 हिंदी cafe\u0301 " + "x" * 33
    datamodule = module([claim(1, text, ["Cat"])], PAGES, num_candidates=3)
    words = ["a", "cat", "s", "мир", "東京", "हिंदी", "café", "x" * 32, "x"]
    expected = [[f"#{word}#"[at : at + 3] for at in range(len(word))] for word in words]
    assert trigrams(datamodule, first(datamodule.train_dataloader()).claim) == expected


def test_unknowns_hashes_empty_texts_and_the_length_limit():
    train, test = (
        [claim(1, "cat", ["Cat"])],
        [claim(2, "cap dog x", ["Cat"]), claim(3, "", ["Cat"])],
    )
    fitted = module(train, PAGES, test=test, num_candidates=3, max_length=2)
    text = first(fitted.test_dataloader()).claim
    assert trigrams(fitted, text) == [["#ca", "<unknown>", "<unknown>"], ["#do", "dog", "og#"]]
    assert not text.mask[1].any()
    assert {"Texts cut to max_length=2: 1.", "Empty texts, which are masked throughout: 2."} <= set(
        fitted.notes
    )
    assert module(train, PAGES, num_candidates=3, max_vocab=4).vocabulary == [
        "<unknown>",
        "#ca",
        "at#",
        "cat",
    ]
    hashed = module(train, PAGES, num_candidates=3, features="hashed", max_vocab=1000)
    batch = first(hashed.train_dataloader())
    assert hashed.vocab_size == 1000
    assert (
        batch.claim.ids[0, 0].tolist()
        == batch.evidence.ids[0, 0, 0, :3].tolist()
        == [857, 832, 445]
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_your_own_matrices_come_back_as_they_were(weighted):
    random = np.random.default_rng(0)

    def matrix(words):
        values = random.random((words, 7)) if weighted else 1.0
        return scipy.sparse.csc_matrix((random.random((words, 7)) < 0.5) * values, dtype=np.float32)

    own = {
        "claims": {1: matrix(3)},
        "evidence": {"Cat": matrix(2), "Dog_house": matrix(4), "!!!": matrix(0)},
    }
    datamodule = module([claim(1, "x", ["Cat"])], PAGES, num_candidates=3, features=own)
    batch = first(datamodule.train_dataloader())
    assert (batch.claim.weight is not None) == weighted
    assert "features" not in datamodule.hparams
    dense = batch.evidence.multi_hot(datamodule.vocab_size)
    assert torch.equal(dense, batch.evidence.multi_hot(7, sparse=True).to_dense())
    assert np.array_equal(batch.claim.multi_hot(7)[0], own["claims"][1].toarray())
    for rows, title in zip(dense[0], datamodule.evidence_ids[batch.evidence_index[0]], strict=True):
        wanted = own["evidence"][title].toarray()
        assert np.array_equal(rows, np.pad(wanted, ((0, 4 - len(wanted)), (0, 0))))
    for wrong, message in (({}, "no matrix for 1"), ({1: scipy.sparse.eye(2)}, "as wide as")):
        with pytest.raises(DataError, match=message):
            module([claim(1, "x")], PAGES, features=own | {"claims": wrong}).setup()


def test_a_hugging_face_tokenizer(monkeypatch):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    def tokenizer(*words):
        vocabulary = {word: at for at, word in enumerate(["?", "pad", "end", *words])}
        backend = Tokenizer(models.WordLevel(vocabulary, "?"))
        backend.pre_tokenizer = pre_tokenizers.Whitespace()
        backend.post_processor = processors.TemplateProcessing("$A end", None, [("end", 2)])
        return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="pad")

    claims = [claim(n, text, ["Cat"]) for n, text in enumerate(["a b a b", "b", " "])]
    monkeypatch.setattr("freshbatch.io.cache._SMALLEST_BYTES", 0)
    options = {"features": "hf", "num_candidates": 2, "max_length": 4, "cache": True}
    for backend in ("auto", "torch"):
        datamodule = module(
            claims, PAGES, tokenizer=tokenizer("a", "b"), backend=backend, **options
        )
        text = first(datamodule.train_dataloader()).claim
        assert text.ids.tolist() == [[3, 4, 3, 2], [4, 2, 1, 1], [1, 1, 1, 1]]
        assert text.mask.sum(1).tolist() == [4, 2, 0]
        assert "Texts cut to max_length=4: 1." in datamodule.notes
    other = module(claims, PAGES, tokenizer=tokenizer("b", "a"), **options)
    assert first(other.train_dataloader()).claim.ids[0].tolist() == [4, 3, 4, 2]


@given(st.integers(0, 2**32), st.sampled_from([3, 900, 5000, 80_000]), st.integers(1, 30))
def test_the_pruned_search_is_exact(seed, documents, depth):
    random = np.random.default_rng(seed)
    is_held = random.random((documents, 8)) < np.geomspace(0.0005, 0.7, 8)
    weights, queries = is_held * random.integers(1, 9, is_held.shape), random.integers(0, 9, (3, 8))
    postings, asked = scipy.sparse.csc_array(weights), scipy.sparse.csr_array(queries)
    index = (
        postings.indptr.astype(np.int64),
        postings.indices,
        postings.data.astype(np.int32),
        weights.max(0),
    )
    found = np.empty((3, depth), np.int32)
    query = (array.astype(np.int64) for array in (asked.indptr, asked.indices, asked.data))
    search_kernels.search(index, documents, *query, found)
    for row, scores in zip(found, queries @ weights.T, strict=True):
        best = np.argsort(-scores, kind="stable")[:depth]
        assert row[row >= 0].tolist() == best[scores[best] > 0].tolist()


def test_lexical_methods():
    texts = ["the cat", "the dog", "the dog in the fog", "", "the cats", "dog", "zzz", ""]
    words = split_words([pa.array(texts, pa.large_string())])
    bm25, tfidf = (lexical_top(words, 4, np.arange(4), m, 3).tolist() for m in ("bm25", "tfidf"))
    assert bm25[1:] == tfidf[1:] == [[1, 2, -1], [-1] * 3, [-1] * 3]
    assert tfidf[0][0] == 0
