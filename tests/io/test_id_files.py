"""Files of ids or texts to ask a trained model about."""

import pytest

from freshbatch import DataError
from freshbatch.io.archives import File
from freshbatch.io.id_files import read_entries


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "007\r\n\r\n NA \r\n"),
        ("a.csv", "item_id\n007\nNA\n"),
        ("a.csv", "item_id,\n007,\nNA,\n"),
        ("a.CSV", "price;SKU\n2,5;007\n3;NA\n"),
        ("a.jsonl", '{"item": "007"}\n{"item": "NA"}\n'),
    ],
)
def test_every_form_gives_the_same_ids(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_entries(File.at(tmp_path / name), "item", []) == ["007", "NA"]


def test_a_table_without_the_column_says_how_to_name_it(tmp_path):
    (tmp_path / "a.csv").write_text("colour,price\nred,2\nblue,3\n")
    with pytest.raises(DataError, match="a column named item"):
        read_entries(File.at(tmp_path / "a.csv"), "item", [])
