"""Delimited text as people save it."""

import bz2
import gzip
import lzma
import zipfile

import pyarrow as pa
import pytest

from freshbatch import DataError
from tests.helpers import read

CLEAN = "user_id,item_id,rating\n007,NA,4.5\n7,café,3\n18446744073709551615,=1+1,1\n"
EXPECTED = {("007", "NA"): 4.5, ("7", "café"): 3, ("18446744073709551615", "=1+1"): 1}
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "a.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **options)

    return load


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "double colons": BODY.replace(",", "::"),
    "aligned with spaces": " " + CLEAN.replace(",", "   "),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "the same with no header": BODY.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("4.5", '"4,5"'),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "other names": "Customer ID,productId,RATING\n" + BODY,
    "no header": BODY,
    "comments and no header": "# exported, today\n" + BODY,
    "title": "User item export\nMarch,,\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "padding": CLEAN.replace(",", " ,\u00a0 "),
    "padded quotes": CLEAN.replace(",NA", ', "NA"'),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "a note over two lines": CLEAN.replace("\n", ',"a,\n""b"""\n'),
    "a long note": CLEAN.replace("\n", ',"' + "x" * 200_000 + '\n"\n'),
    "pipes and decimal commas": BODY.replace(",", "|").replace(".5", ",5").replace("3\n", "3,0\n"),
    "lists in a later cell": BODY.replace("\n", ",a;b\n"),
    "a commented header": "# user item rating\n" + BODY.replace(",", " "),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(load, spelling):
    assert load(SPELLINGS[spelling]) == EXPECTED


def test_a_zip_of_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("__MACOSX/._a.csv", b"\0\5")
    assert read(tmp_path / "a.zip") == EXPECTED


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b,c\n1,2,3\n", {"user_column": "c", "item_column": "A"}, {("3", "1"): 1}),
        ("1,2,3\n", {"user_column": 2, "item_column": 0}, {("3", "1"): 1}),
        ("user,item,n\n1,2,3\n", {"value_column": "n"}, {("1", "2"): 3}),
        ("user,item,rating\n1,2,good\n", {"value_column": "none"}, {("1", "2"): 1}),
        ("user,user_id,item\nAnn,1,2\n", {}, {("1", "2"): 1}),
        ("1,2,1295344860\n", {}, {("1", "2"): 1}),
        ("1;2;03.04.2020\n", {}, {("1", "2"): 1}),
        ("1 2 4,5\n", {}, {("1", "2"): 4.5}),
        ("1,2,0\n", {"time_column": 2}, {("1", "2"): 1}),
        ("V1,V2\nu1,i1\n", {"user_column": 0, "item_column": 1}, {("u1", "i1"): 1}),
        ("u1,i1\nu2,i2\n", {}, {("u1", "i1"): 1, ("u2", "i2"): 1}),
        ("ann,tea\nann,jam\n", {}, {("ann", "tea"): 1, ("ann", "jam"): 1}),
        ("ann,tea\n", {"header": False}, {("ann", "tea"): 1}),
        ("#1,2\n#3,4\n", {}, {("#1", "2"): 1, ("#3", "4"): 1}),
        ('user,item,count\n1,2,"1,234.5"\n', {}, {("1", "2"): 1234.5}),
        ("user;item;count\n1;2;1.234\n", {"decimal": ","}, {("1", "2"): 1234}),
    ],
)
def test_columns_are_found_or_named(load, content, options, expected):
    assert load(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no user-item pairs"),
        ("user,item\n", "no user-item pairs"),
        ("title\n\nuser,item\n1,2\n\n3\n", r"a.csv, line 6: 1 cells where the first row has 2"),
        ("user,item\n1,2\n3,4,5\n", "line 3: 3 cells"),
        ("user,item,note\n\n1,2,x\n,,x\n", "line 4: the user is empty"),
        ("user,item,rating\n1,2,3\n1,3,\n", "line 3: the value is empty"),
        ("user,item,rating\n1,2,NaN\n", "line 2: the value nan"),
        ('user,item,note\n1,2,"open\n3,4,x\n', "line 2: a quoted cell is not closed"),
        ('user,item,note\n1,2,"open\n3,4,"x"\n', "line 2: a quoted cell is not closed"),
        ('user\titem\nu\t"Heroes\nv\tb\nx\t12"\n', "line 2: a quoted cell runs over"),
        ("user,item\n1,2\nuser,item\n", "line 3: the header stands here again"),
        ("user;item;count\n1;2;1.234\n", r"line 2: '1.234' may be.*decimal="),
        ("buyer,thing\n1,2\n", r"no user column among \['buyer', 'thing'\]. Set user_column"),
        ("user,item,item\n1,2,3\n", "several item columns"),
        ("ann,tea\nbea,jam\n", "may be a header or data"),
        ("1\n2\n", "1 column"),
        ("user,item\n1,é\n2,ü\n".encode() + b"3,\xe9\n", "line 4: not valid UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged"),
        (b"PK\x03\x04...", "spreadsheet"),
        (bytes(range(256)), "not a text file"),
    ],
)
def test_broken_and_ambiguous_files_name_the_place_and_cause(load, content, message):
    with pytest.raises(DataError, match=message):
        load(content)
