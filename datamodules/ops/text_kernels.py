"""A serial CPU kernel that pads text."""

from numba import uint64 as u64

from .jit import Array, kernel

# So many ids of a word are copied with no branch, as the CPU cannot predict where a word ends.
_USUAL_WORD = 8


@kernel
def pad_texts(
    tables: tuple[Array, ...],
    rows: Array,
    max_words: int,
    max_ids: int,
    fill: int,
    padded: Array,
    mask: Array,
) -> None:
    """Fill `padded` and `mask`, which are [rows, max_words, max_ids] flattened."""
    offsets, words, word_offsets, ids = tables
    cells = max_words * max_ids
    for at, row in enumerate(rows):
        # One text is cleared at a time, so that writing its ids hits the cache.
        for cell in range(cells):  # loops vectorise, and Numba's slice assignment does not
            padded[u64(at * cells + cell)] = fill
        for cell in range(cells):
            mask[u64(at * cells + cell)] = False
        if row < 0:
            continue
        first = offsets[u64(row)]
        for place in range(min(offsets[u64(row + 1)] - first, max_words)):
            word = u64(words[u64(first + place)])
            source, target = u64(word_offsets[word]), u64(at * cells + place * max_ids)
            length = min(u64(word_offsets[word + u64(1)]) - source, u64(max_ids))
            done = u64(0)
            if max_ids >= _USUAL_WORD and source + u64(_USUAL_WORD) <= len(ids):
                for i in range(_USUAL_WORD):
                    is_real = u64(i) < length
                    padded[target + u64(i)] = fill + is_real * (ids[source + u64(i)] - fill)
                    mask[target + u64(i)] = is_real
                done = u64(_USUAL_WORD)
            while done < length:
                padded[target + done], mask[target + done] = ids[source + done], True
                done += u64(1)
