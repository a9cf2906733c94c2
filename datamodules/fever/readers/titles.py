"""Makes a corpus of the titles that claims and candidate lists name, where there are no pages."""

from collections import Counter

import numpy as np

from ...errors import DataError
from ...io.archives import File
from ..tables import Corpus, EvidenceUnit
from .candidates import read_lists
from .claims import fever_claims
from .pages import find_titles, page_id_of, string_array, to_nfc, unescaped


def corpus_of_titles(claims: list[File], candidates: list[File], unit: EvidenceUnit) -> Corpus:
    """The titles are sorted, so the order of the records changes no index."""
    if unit != "title":
        raise DataError(
            f"The source has no pages, so it has titles and no {unit}. Add pages, or use "
            "task='retrieve' with evidence='title'."
        )
    cited = {
        page_id_of(title) if claim.cites_plain_titles else to_nfc(title)
        for file in claims
        for claim in fever_claims(file, [])
        for group in claim.sets
        for title, _ in group
    }
    lists = (own for file in candidates for own in read_lists(file, Counter()))
    listed = {name for own in lists for name, _ in own.references}
    # A candidate may spell a cited title in another way, such as by its address.
    new = {name for name, page in find_titles(listed, _corpus(cited)).items() if page < 0}
    if not (titles := (cited | set(map(page_id_of, new))) - {""}):
        raise DataError("The source has no pages, and its claims and candidates name no title.")
    return _corpus(titles)


def _corpus(page_ids: set[str]) -> Corpus:
    ids = sorted(page_ids)
    texts = string_array([unescaped(page_id).replace("_", " ") for page_id in ids])
    return Corpus(
        "title", string_array(ids), texts, np.zeros(0, np.int64), np.zeros(0, np.int32), []
    )
