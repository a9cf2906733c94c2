"""Arrays, matrices, folders and mappings."""

import pickle

import numpy as np
import pytest
import scipy.sparse

from freshbatch import BPRDataModule, DataError, ObservationDataModule
from tests.helpers import random_matrix, read


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_any_sparse_format_keeps_its_indices(form, kind):
    dense = np.zeros((5, 6))
    dense[1, 4], dense[3, 0] = 2.5, -1
    datamodule = BPRDataModule(getattr(scipy.sparse, f"{form}_{kind}")(dense))
    assert np.array_equal(datamodule.matrix().toarray(), dense)
    assert datamodule.user_ids.tolist() == [0, 1, 2, 3, 4]


def test_an_untidy_csr_is_read_as_scipy_means_it_and_left_alone():
    values = np.array([128, 0, 7, 128], np.uint8)
    source = scipy.sparse.csr_array((values, [3, 2, 0, 3], [0, 4, 4]), (2, 5))
    before = pickle.dumps((source.data, source.indices, source.indptr))
    assert read(source) == {(0, 0): 7, (0, 3): 256}
    assert pickle.dumps((source.data, source.indices, source.indptr)) == before


def test_zeros_are_left_out_unless_kept():
    rows = np.array([[0, 0, 0], [0, 1, 2]])
    assert read(rows) == {(0, 1): 2}
    assert "value 0, left out: 1." in ObservationDataModule(rows).summary()
    assert read(rows, keep_zeros=True) == {(0, 0): 0, (0, 1): 2}


def test_changing_the_source_or_a_returned_matrix_changes_nothing():
    source = random_matrix().astype(np.float32)
    datamodule = BPRDataModule(source, split="none")
    datamodule.matrix().data[:] = source.data[:] = 9
    assert np.array_equal(datamodule.matrix().toarray(), random_matrix().toarray())


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.uint64, np.float16, ">i4"])
def test_array_indices_of_any_number_type(dtype):
    assert read(np.array([[255, 1], [0, 255]], dtype)) == {(255, 1): 1, (0, 255): 1}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.array([[0, 0], [np.nan, 1]]), "row 1: the user index nan"),
        (np.array([[0, np.inf]]), "row 0: the item index inf"),
        (np.array([[0, -1]]), "item index -1"),
        (np.array([[0.5, 1]]), "user index 0.5"),
        (np.array([[0, 1, np.nan]]), "row 0: the value nan"),
        (np.array([[0, 1, 1e300]]), "float32"),
        (np.array([[10**12, 1]]), "looks like an id"),
        (np.ones((3, 7)), "scipy.sparse.csr_array"),
        (np.array([["a", "b"]]), r"must be numbers"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
        (np.empty((0, 2)), "no user-item pairs"),
        (np.array([]), "no user-item pairs"),
        (np.array([[0, 1, 0]]), "no user-item pairs.*keep_zeros"),
        (scipy.sparse.csr_array((3, 3)), "no user-item pairs"),
        (scipy.sparse.csr_array([[0, np.nan]]), r"entry \(0, 1\): the value nan"),
        (scipy.sparse.coo_array((1, 2**31)), "at most"),
        ({"train": np.empty((0, 2)), "val": np.ones((1, 2))}, "to train on"),
        ({"val": np.ones((1, 2))}, "no train part"),
        ({"train": np.ones((1, 2)), "tset": None}, "tset"),
        ("missing.csv", "'missing.csv' does not exist"),
        ("val:b.csv", "quote a mapping whole"),
        (3.5, "is a float"),
    ],
)
def test_bad_sources_name_the_cause(source, message):
    with pytest.raises(DataError, match=message):
        BPRDataModule(source).setup()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.csv").write_text("user,item\n10,a\n9,b\n")
    (tmp_path / "valid.tsv").write_text("item\tuser\nc\t9\n")
    (tmp_path / "test.csv").write_text("user,item\nnew,a\n")
    (tmp_path / "test_negatives.txt").write_text("other\n")
    (tmp_path / "README.md").write_text("other\n")
    return tmp_path


def test_a_folder_and_a_mapping_share_ids_across_splits(folder):
    mapping = {
        "train": folder / "train.csv",
        "val": folder / "valid.tsv",
        "test": folder / "test.csv",
    }
    for source in (folder, mapping):
        datamodule = BPRDataModule(source)
        assert datamodule.user_ids.tolist() == ["9", "10", "new"]
        assert datamodule.item_ids.tolist() == ["a", "b", "c"]
        pairs = [np.argwhere(datamodule.matrix(name).toarray()).tolist() for name in mapping]
        assert pairs == [[[0, 1], [1, 0]], [[0, 2]], [[2, 0]]]


def test_an_ambiguous_folder_and_a_mix_of_ids_and_indices_are_refused(folder):
    with pytest.raises(DataError, match="cannot be mixed"):
        BPRDataModule({"train": folder / "train.csv", "val": np.ones((1, 2))}).setup()
    assert "not read: 2 (README.md, test_negatives.txt)" in BPRDataModule(folder).summary()
    (folder / "test_2.csv").touch()
    with pytest.raises(DataError, match="several test parts"):
        BPRDataModule(folder).setup()
    (folder / "train.tsv").touch()
    with pytest.raises(DataError, match=r"several train parts: \['train.csv', 'train.tsv'\]"):
        BPRDataModule(folder).setup()


def test_linked_folders_are_followed_but_not_in_circles(folder, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    (other / "data").symlink_to(folder)
    (other / "loop").symlink_to(other)
    assert read(other) == read(folder)
