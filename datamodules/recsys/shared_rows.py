"""The shared layout of user batches: each user with all their items, and a pool for each batch."""

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..core.copying import OwnState
from ..core.epochs import Chunk
from ..core.pools import Pools
from ..core.storage import Placement
from ..errors import DataError
from ..limits import Limits
from ..ops.packed_rows import Selection
from .batches import SharedUserBatch
from .negatives import NegativeOptions
from .tables import SplitLog


class SharedRows(OwnState):
    """Makes the batches of one DataModule. A row gives a pool one of its items, at random."""

    def __init__(self, options: NegativeOptions) -> None:
        self.options = options

    def load(self, data: SplitLog, batch_size: int, limits: Limits, notes: list[str]) -> None:
        self._liked = data.splits["train"].liked()
        self.degrees = self._liked.degrees()
        if (users := int(np.count_nonzero(self.degrees))) == 0:
            raise DataError(f"{data.origin} has no training pair whose value is above 0.")
        self.options.pool.check(min(batch_size, users), users, limits, notes)
        self._weights = self.options.weights(self._liked, data)

    def move_tables(self, train: ops.Ragged, placement: Placement) -> None:
        """`train` is the whole training split, which is on the tables' device already."""
        liked, weights = self._liked, self._weights
        if len(liked) < len(train.pairs):
            train = ops.Ragged.from_sorted(liked.pairs, liked.shape)
        self._known = placement.moved(train if weights is None else train.weighted(weights))
        counts = np.bincount(liked.items, 1 / self.degrees[liked.users], liked.shape[1])
        self._pools = Pools.of(self.options.pool, counts, weights, placement.table_device)

    def batches(self, chunk: Chunk, chosen: Selection) -> Iterator[SharedUserBatch]:
        known, users = self._known, chosen.device_rows
        totals = chosen.run.totals(self.degrees[chosen.rows])
        owner, items, _ = known.flatten(users, sum(totals), None)
        one_each = known.draw_members(users, 1, chunk.key)[:, 0]
        pools = self._pools.draw(chunk, known, users, one_each).with_masks(chunk, known, users)
        pairs = ops.cut([items, chosen.run.row_in_batch(owner)], totals)
        for (user,), (pos, row), pool in zip(chunk.split(users), pairs, pools, strict=True):
            yield SharedUserBatch(user, pos, *pool, row)
