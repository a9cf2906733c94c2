from datetime import UTC, datetime

import pyarrow as pa
import pytest

from freshbatch import DataError
from freshbatch.io.times import parse_times

MOMENTS = [datetime(2020, 4, 3, 17, 5, tzinfo=UTC), datetime(2021, 1, 25, 0, 30, tzinfo=UTC)]
SECONDS = [int(moment.timestamp()) for moment in MOMENTS]


def seconds(cells, day_first=None):
    times = parse_times(pa.chunked_array([cells]), "line {}".format, day_first)
    return (times / 10**6).tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f UTC",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y, %H:%M:%S",
        "%a %d/%m/%Y %H:%M",
        "%H:%M %d %m %Y",
        "%d %b %Y %H:%M",
        "%A, %B %d, %Y %H:%M",
    ],
)
def test_text(spelling):
    assert seconds([moment.strftime(spelling) for moment in MOMENTS]) == SECONDS


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("kind", [int, float, str])
def test_epoch_numbers_in_any_unit(per_second, kind):
    assert seconds([kind(second * per_second) for second in SECONDS]) == SECONDS


@pytest.mark.parametrize(
    "cells",
    [
        MOMENTS,
        [SECONDS[0], SECONDS[1] * 1000],
        ["2020-04-03T19:05+02:00", "2021-01-25 00:30"],
        ["Fri Apr 03 2020 19:05:00 GMT+0200 (Summer Time)", "2021-01-25 00:30"],
        [f"{SECONDS[0]},0", "25/1/2021 0:30"],
    ],
)
def test_typed_and_mixed_columns(cells):
    assert seconds(cells) == SECONDS


def test_compact_dates_and_counters():
    assert seconds([20200403]) == seconds(["2020-04-03"])
    assert seconds([3, 1, 2]) == [3, 1, 2]


def test_day_first_settles_ambiguous_dates():
    assert (
        seconds(["03/04/2020"], True) == seconds(["04/03/2020"], False) == seconds(["2020-04-03"])
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2020", "01/01/2020", "03/04/2020"], "line 2: '03/04/2020' may start.*day_first"),
        (["25/01/2020", "01/25/2020"], "line 1: '01/25/2020' is not a time"),
        (["2020-01-01", "2020-02-30"], "line 1"),
        (["2020-01-01", "soon"], "line 1: 'soon'"),
        (["19-12-30", "20-01-15"], "line 0: .*start or end with the year"),
        ([30122019, 15012020], "line 0: .*ends with the year"),
        (["17:05"], "line 0"),
        (["2020-01-01 10:00 XYZT"], "line 0"),
        ([1.0, float("inf")], "line 1"),
    ],
)
def test_ambiguous_and_broken_times_name_the_line(cells, message):
    with pytest.raises(DataError, match=message):
        seconds(cells)
