"""`recommend`, `similar_items` and `export`: a recommender's answers in the source's own ids."""

import logging
import os
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from freshbatch.core.ids import listed
from freshbatch.core.numbering import Numbering
from freshbatch.core.rankings import id_column, ranked_entries
from freshbatch.errors import DataError
from freshbatch.limits import SPARSE_EVAL_ROWS
from freshbatch.ops import Ragged
from freshbatch.ops.runs import upload
from freshbatch.ops.tiles import DotProducts, Scores
from freshbatch.recsys.histories import Histories
from freshbatch.recsys.tables import Interactions
from freshbatch.recsys.user_item import UserItemDataModule

from ..common.known_ids import ids_attribute
from ..common.serving import Counts, answering, best_of, list_length
from ..common.vector_files import with_vectors, write_vectors
from .scoring import ItemScorer, same_for_all


class Route(Enum):
    """Where a user's scores come from."""

    OWN_SCORES, FROM_HISTORY, POPULAR = range(3)


class ServesItems(ItemScorer):
    """The methods of `Recommender` that take and give ids. docs/serving.md describes them."""

    _OTHER_IDS_ADVICE = "call model.recommend(users, data=datamodule), which matches the ids"

    user_ids = ids_attribute(lambda own: own.ids["user"].to_numpy(), "[num_users]: each one's id.")
    item_ids = ids_attribute(lambda own: own.ids["item"].to_numpy(), "[num_items]: each one's id.")

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        data: Any = None,
        items: Any = None,
        exclude: Any = None,
    ) -> pa.Table:
        """The best `k` items for each of `users`, as the columns user_id, rank, item_id and score.

        A user whom the model never trained on is scored from their pairs in `data`, and one who
        has none gets popular items. Unknown ids are logged, and counted in the table's metadata.

        Args:
            users: One id or many. None stands for all those in `data`, or else all the model's.
            data: What the users have seen, which is never recommended: a DataModule, any source,
                or a mapping of users to their items. Only a DataModule is not read on every call.
            items: The only items that may be recommended, such as those in stock.
            exclude: Items to recommend to nobody.

        Example:
            >>> from freshbatch import BPRDataModule
            >>> from freshbatch.models import Popularity
            >>> clicks = {"user": ["ann", "bob", "bob", "cy"], "item": ["tea", "tea", "jam", "oil"]}
            >>> dm = BPRDataModule(pa.table(clicks), split="none")
            >>> model = Popularity(dm.num_users, dm.num_items).take_ids(dm)
            >>> model.recommend(["bob", "dee"], k=1, data=dm).drop_columns("score").to_pydict()
            {'user_id': ['bob', 'dee'], 'rank': [1, 1], 'item_id': ['oil', 'tea']}
        """
        with answering(self):
            numbering, counts = self._checked_ids(data), Counts()
            asked, user, seen = self._find_users(
                users, histories := self._histories_in(data), counts
            )
            length = list_length(k, len(asked), self.num_items)
            is_banned, liked = self._banned(items, exclude, counts), seen.liked()
            routes = self._routes(user, np.diff(liked.offsets).tolist(), histories is not None)
            groups: dict[Route, list[int]] = {}
            for row, route in enumerate(routes):
                groups.setdefault(route, []).append(row)
            is_trained = numbering.trained["user"]
            folded = groups.get(Route.FROM_HISTORY, ())
            new = [asked[row] for row in folded if user[row] < 0 or not is_trained[user[row]]]
            counts.add("new_users", "New users, scored from their history", new, logging.INFO)
            empty = [asked[row] for row in groups.get(Route.POPULAR, ())]
            counts.add("users_without_history", "Users with no history, given popular items", empty)

            item = np.empty((len(asked), length), np.int64)
            score = np.empty(item.shape, np.float32)
            for route, group in groups.items():
                for first in range(0, len(group), SPARSE_EVAL_ROWS):
                    rows = group[first : first + SPARSE_EVAL_ROWS]
                    own = seen if len(rows) == len(asked) else seen.rows(rows)
                    scores = self._scores_by(route, [user[row] for row in rows], own)
                    hidden = _on_device(own, self.device) if self._hides_seen() else None
                    item[rows], score[rows] = best_of(self, scores, length, hidden, is_banned)
            query, item, rank, score = ranked_entries(item, score)
            names = id_column([asked[row] for row in query.tolist()]), self._named("item", item)
        return counts.table(
            {"user_id": names[0], "rank": rank, "item_id": names[1], "score": score}
        )

    def similar_items(
        self, ids: Any = None, k: int = 10, items: Any = None, exclude: Any = None
    ) -> pa.Table:
        """The `k` items nearest to each of `ids` by cosine: item_id, rank, similar_id and score.

        An item that the model never trained on has no list, and is in none.

        Args:
            ids: One item's id or many. None stands for all.
            items, exclude: As for `recommend`.

        Example:
            >>> from freshbatch import BPRDataModule
            >>> from freshbatch.models import MatrixFactorization
            >>> dm = BPRDataModule()
            >>> model = MatrixFactorization(dm.num_users, dm.num_items).take_ids(dm)
            >>> model.similar_items(model.item_ids[:2], k=3).shape
            (6, 4)
        """
        with answering(self):
            numbering, counts = self._checked_ids(), Counts()
            is_trained = self._has_item_vectors()
            asked = np.flatnonzero(is_trained)
            if ids is not None:
                asked = numbering.ids["item"].indices_of(given := listed("ids", ids))
                counts.add_unknown("ids", given, asked := np.where(is_trained[asked], asked, -1))
                asked = asked[asked >= 0]
            length = list_length(k, len(asked), self.num_items)
            is_banned, also = upload(~is_trained, self.device), self._banned(items, exclude, counts)
            units = self._derived.get(
                "unit vectors", self, [numbering], lambda: functional.normalize(self._item_space())
            )
            index = upload(asked, self.device)
            scores, itself = (
                DotProducts(units[index], units),
                Ragged.of_single_ids(index, len(units)),
            )
            lists = best_of(
                self, scores, length, itself, is_banned if also is None else is_banned | also
            )
            row, similar, rank, score = ranked_entries(*lists)
            names = self._named("item", asked[row]), self._named("item", similar)
        return counts.table(
            {"item_id": names[0], "rank": rank, "similar_id": names[1], "score": score}
        )

    def export(self, folder: str | os.PathLike[str], data: Any = None) -> list[Path]:
        """Write items.parquet and users.parquet, of ids and vectors, and return their paths.

        A user's score for an item is the dot product of their vectors. If the model has a bias for
        each item, that is the last entry of the item's vector, and users have a 1 there. Users
        that the model never trained on are left out.

        Args:
            data: As for `recommend`. Without it, a model that scores users from their items
                has no users to write.

        Example:
            >>> import tempfile
            >>> from freshbatch import BPRDataModule
            >>> from freshbatch.models import MatrixFactorization
            >>> dm = BPRDataModule()
            >>> model = MatrixFactorization(dm.num_users, dm.num_items).take_ids(dm)
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     [path.name for path in model.export(folder)]
            ['items.parquet', 'users.parquet']
        """
        with answering(self):
            self._checked_ids(data)
            if self._SCORES_HISTORIES and (histories := self._histories_in(data)) is not None:
                asked, user, seen = self._find_users(None, histories, Counts())
                rows = np.flatnonzero(seen.liked().degrees())
                names = id_column(asked).take(rows)
                own = [user[row] for row in rows.tolist()]
                products = (
                    self._scores_by(Route.FROM_HISTORY, own, seen.rows(rows))
                    if len(rows)
                    else self._sample_scores()
                )
            else:
                rows = np.flatnonzero(self._has_own_scores())
                names = self._named("user", rows)
                products = (
                    self._scores_of(upload(rows, self.device))
                    if len(rows)
                    else self._sample_scores()
                )
            if not isinstance(products, DotProducts):
                raise DataError(
                    f"The scores of {type(self).__name__} are no dot products of short vectors, so "
                    "it has none to export. Store the lists of recommend or similar_items instead."
                )
            users, items, bias = products.operands
            if bias is not None:
                users, items = (
                    functional.pad(users, (0, 1), value=1),
                    torch.cat([items, bias[:, None]], 1),
                )
            tables = {
                "items": with_vectors(
                    {"item_id": self._named("item", np.arange(self.num_items))}, items
                ),
                "users": with_vectors({"user_id": names}, users[: len(names)]),
            }
        return write_vectors(folder, tables, data)

    def _hides_seen(self) -> bool:
        return True

    def _checked_ids(self, data: Any = None) -> Numbering:
        numbering = self._served_ids(data)
        sizes = [len(numbering.ids.get(axis, ())) for axis in ("user", "item")]
        if sizes != [self.num_users, self.num_items]:
            raise DataError(
                f"{type(self).__name__} was built for {self.num_users:,} users and "
                f"{self.num_items:,} items, but its ids are of {sizes[0]:,} and {sizes[1]:,}."
            )
        return numbering

    def _named(self, axis: str, index: NDArray[np.int64]) -> pa.Array:
        """The ids of these users or items. Arrow's own `take` is slow to start, for one list."""
        labels = self._served_ids().ids[axis].labels
        return id_column(index if labels is None else labels[index])

    def _histories_in(self, data: Any) -> Histories | None:
        """`data` with the model's indices for its items."""
        if data is None:
            return None
        numbering = self._served_ids()
        if isinstance(data, UserItemDataModule):
            matched: Histories = self._derived.get(
                "data",
                None,
                [data, *numbering.ids.values()],
                lambda: data._histories.matched(numbering),
            )
            return matched
        if isinstance(data, Histories):
            return data.matched(numbering)
        return Histories.of_source(data, numbering.facts["reading"]).matched(numbering)

    def _find_users(
        self, users: Any, histories: Histories | None, counts: Counts
    ) -> tuple[list[Any], list[int], Interactions]:
        """The users' ids, their indices in the model or -1, and a row of what each has seen."""
        own = self._served_ids().ids["user"]
        everyone = own if histories is None else histories.user_ids
        if users is None:
            users = own.to_numpy() if histories is None else histories.all_users()
        asked = listed("users", users)
        user = own.indices_of(asked)
        if histories is None:
            nothing = Interactions(np.zeros((0, 2), np.int32), None, (len(asked), self.num_items))
            return asked, user.tolist(), nothing
        rows = user if everyone is own else everyone.indices_of(asked)
        what = "Items of these users in data that the model does not know"
        counts.add("unknown_data", what, histories.unknown_items(rows))
        return asked, user.tolist(), histories.pairs.rows(rows)

    def _routes(self, users: list[int], num_liked: list[int], has_data: bool) -> list[Route]:
        """Decide for each user where their scores come from."""
        is_known = self._has_own_scores()
        return [
            Route.OWN_SCORES
            if user >= 0 and is_known[user]
            else Route.FROM_HISTORY
            if count
            else Route.POPULAR
            for user, count in zip(users, num_liked, strict=True)
        ]

    def _scores_by(self, route: Route, users: list[int], seen: Interactions) -> Scores:
        if route is Route.OWN_SCORES:
            return self._scores_of(upload(np.array(users), self.device))
        if route is Route.FROM_HISTORY:
            return self._scores_from(seen.liked())
        return same_for_all(self._popularity(), len(users))

    def _banned(self, items: Any, exclude: Any, counts: Counts) -> Tensor | None:
        """bool [num_items]: the items that `items` lacks or that `exclude` has."""
        if items is None and exclude is None:
            return None
        is_banned = np.full(self.num_items, items is not None)
        for name, given in (("items", items), ("exclude", exclude)):
            if given is not None:
                index = self._item_indices(name, ids := listed(name, given))
                counts.add_unknown(name, ids, index)
                is_banned[index[index >= 0]] = name == "exclude"
        return upload(is_banned, self.device)

    def _item_indices(self, name: str, ids: list[Any]) -> NDArray[np.int64]:
        """Servers pass one long list again and again. Comparing it is faster than looking it up."""
        own = self._served_ids().ids["item"]
        last: dict[str, Any] = self._derived.get(f"last {name}", None, [own], dict)
        if last.get("ids") != ids:
            last |= {"ids": list(ids), "index": own.indices_of(ids)}
        return last["index"]  # type: ignore[no-any-return]


def _on_device(pairs: Interactions, device: torch.device) -> Ragged | None:
    if len(pairs) == 0:
        return None
    cells, offsets = upload(pairs.pairs, device), upload(pairs.offsets, device)
    return Ragged.of_device_pairs(cells, offsets, pairs.shape[1], len(pairs))
