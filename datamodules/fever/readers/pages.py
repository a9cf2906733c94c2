"""Reads Wikipedia pages and BEIR documents into a corpus, and finds pages by their titles."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...errors import DataError
from ...io.archives import File
from ...io.jsonl import Record, id_field, read_records, text_field
from ...ops.offsets import offsets_of
from ..tables import Corpus, EvidenceUnit

# FEVER uses only these escapes. A general pattern would be wrong, as "-DNA-" is a real title.
ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-COLON-": ":"}

_PAGES_PER_BLOCK = 50_000
_LONGEST_LINE_NUMBER = 9
_WIKIPEDIA_URL = re.compile(r"^https?://([\w-]+\.)*wikipedia\.org/wiki/")
_TO_ID = str.maketrans({" ": "_"} | {character: escape for escape, character in ESCAPES.items()})


def to_nfc(text: str) -> str:
    """Normalise to the composed Unicode form, so that equal titles compare as equal."""
    return unicodedata.normalize("NFC", text)


def string_array(texts: Sequence[str]) -> pa.LargeStringArray:
    return pa.array(texts, pa.large_string())


def unescaped(text: str) -> str:
    """Replace FEVER's escapes, such as "-LRB-", with the characters that they stand for."""
    if "B-" in text or "N-" in text:  # most texts have no escape
        for escape, character in ESCAPES.items():
            text = text.replace(escape, character)
    return text


def find_pages(corpus: Corpus, titles: Sequence[str]) -> NDArray[np.int64]:
    """Return the index of the page with each id, or -1 if there is none.

    The match is case-sensitive, but ignores the Unicode form.
    """
    if not titles:
        return np.zeros(0, np.int64)
    found = pc.index_in(string_array([to_nfc(title) for title in titles]), corpus.page_ids)
    return np.array(found.fill_null(-1), np.int64)


def _title_in_url(name: str) -> str:
    """Extract the title from a Wikipedia URL, and return any other name unchanged.

    A "#section" can safely be cut off, because no title contains "#".
    """
    return _WIKIPEDIA_URL.sub("", name).partition("#")[0] if _WIKIPEDIA_URL.match(name) else name


# We try these spellings of a name in turn, because FEVER's ids have escapes and BEIR's do not.
# URL decoding comes last, because a title may contain a real percent sign.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    lambda name: _title_in_url(name).translate(_TO_ID),
    lambda name: unescaped(_title_in_url(name)).replace(" ", "_"),
    lambda name: unquote(_title_in_url(name)).translate(_TO_ID),
    lambda name: unquote(_title_in_url(name)).replace(" ", "_"),
)


def page_id_of(name: str) -> str:
    """The id that FEVER would give the page of a title, or of a Wikipedia URL."""
    return to_nfc(unquote(_title_in_url(name)) if _WIKIPEDIA_URL.match(name) else name).translate(
        _TO_ID
    )


def find_titles(names: set[str], corpus: Corpus) -> dict[str, int]:
    """Map each name to the page that its first matching spelling finds, or to -1."""
    page_of = dict.fromkeys(names, -1)
    for spell in _SPELLINGS:
        pending = [name for name, page in page_of.items() if page < 0]
        pages = find_pages(corpus, [spell(name) for name in pending])
        page_of.update(zip(pending, pages.tolist(), strict=True))
    return page_of


def read_corpus(files: list[File], unit: EvidenceUnit, is_beir: bool) -> Corpus:
    """Read the pages in `files`, and cut them into pieces of evidence of the kind `unit`."""
    skipped: Counter[str] = Counter()
    pages = (
        (page_id, _page_texts(page_id, record, place, unit, is_beir, skipped))
        for place, page_id, record in _pages(files, is_beir, skipped)
    )
    id_blocks, text_blocks, counts, lines = [], [], [], []
    while block := list(islice(pages, _PAGES_PER_BLOCK)):
        id_blocks.append(string_array([page_id for page_id, _ in block]))
        text_blocks.append(string_array([to_nfc(t) for _, units in block for t in units.values()]))
        if unit == "sentence":
            counts.append(np.array([len(units) for _, units in block]))
            lines.append(np.array([line for _, units in block for line in units], np.int32))
    if not any(map(len, text_blocks)):
        what = "sentences in its lines" if id_blocks else "pages"
        raise DataError(f"{files[0].origin if files else 'The source'} has no {what}.")
    page_ids, texts = pa.concat_arrays(id_blocks), pa.concat_arrays(text_blocks)
    if len(page_ids.unique()) < len(page_ids):
        _refuse_repeated_id(page_ids, files, is_beir)
    if unit == "title" and pc.max(pc.binary_length(texts)).as_py() == 0:
        raise DataError(f"No document of {files[0].origin} has a title. Set evidence='text'.")
    notes = [f"{what}: {count:,}." for what, count in skipped.items() if count]
    if unit != "sentence":
        return Corpus(unit, page_ids, texts, np.zeros(0, np.int64), np.zeros(0, np.int32), notes)
    first_unit = offsets_of(np.concatenate(counts))
    return Corpus(unit, page_ids, texts, first_unit, np.concatenate(lines), notes)


def _pages(
    files: list[File], is_beir: bool, skipped: Counter[str]
) -> Iterator[tuple[str, str, Record]]:
    """Yield each page's location in its file, its id and its record."""
    for file in files:
        for place, record in read_records(file):
            if page_id := str(id_field(record, "_id" if is_beir else "id", place)):
                yield place, to_nfc(page_id), record
            elif any(record.values()):
                raise DataError(f"{place}: the page has text and an empty id. Give it one.")
            else:
                skipped["Empty page records skipped"] += 1


def _page_texts(
    page_id: str,
    record: Record,
    place: str,
    unit: EvidenceUnit,
    is_beir: bool,
    skipped: Counter[str],
) -> dict[int, str]:
    """Return the page's pieces of evidence by line number.

    Each text starts with the page's title, because the pronouns in it often refer to the title.
    """
    if is_beir:
        title = text_field(record, "title", place, required=False)
    else:
        title = unescaped(page_id).replace("_", " ")
    if unit == "title":
        return {0: title}
    if unit == "sentence":
        sentences = _sentences(text_field(record, "lines", place, required=False), skipped)
        skipped["Pages with no sentence, which give no evidence"] += not sentences
        return {line: f"{title}: {sentence}" for line, sentence in sentences.items()}
    text = text_field(record, "text", place, required=False).strip()
    if not is_beir:
        lines = "" if text else text_field(record, "lines", place, required=False)
        text = unescaped(text) or " ".join(_sentences(lines, skipped).values())
    skipped["Pages with no text, kept with their title alone"] += not text
    return {0: ": ".join(filter(None, (title, text)))}


def _sentences(lines: str, skipped: Counter[str]) -> dict[int, str]:
    """Parse a page's "lines", whose rows hold a number, a sentence and links between tabs."""
    sentences: dict[int, str] = {}
    for row in lines.split("\n"):
        number, sentence, *_ = (*row.split("\t", 2), "")
        number, sentence = number.strip(), sentence.strip()
        is_numbered = number.isdecimal() and len(number) <= _LONGEST_LINE_NUMBER
        if is_numbered and sentence and int(number) not in sentences:
            sentences[int(number)] = unescaped(sentence)
        elif sentence or (row.strip() and not is_numbered):
            skipped["Stray rows of lines skipped, with no line number of their own"] += 1
    return sentences


def _refuse_repeated_id(page_ids: Any, files: list[File], is_beir: bool) -> None:
    """Raise an error that says where the first repeated id occurs. This reads the files again."""
    counts = page_ids.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    wanted = repeated[0].as_py()
    places = (place for place, found, _ in _pages(files, is_beir, Counter()) if found == wanted)
    first, second = islice(places, 2)
    raise DataError(
        f"{second}: the page id {wanted!r} is also at {first} (repeated ids: {len(repeated):,}). "
        "Keep one page for each id."
    )
