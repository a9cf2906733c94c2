"""`recommend`, `similar_items` and `export`: a recommender's answers in the source's own ids."""

import logging
import os
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from freshbatch.core.ids import Ids, listed
from freshbatch.core.numbering import Numbering
from freshbatch.core.rankings import id_column, ranked_entries
from freshbatch.errors import DataError
from freshbatch.limits import SPARSE_EVAL_ROWS
from freshbatch.ops import Ragged
from freshbatch.ops.runs import upload
from freshbatch.ops.tiles import DotProducts
from freshbatch.recsys.histories import Histories
from freshbatch.recsys.tables import Interactions
from freshbatch.recsys.user_item import UserItemDataModule

from ..common.known_ids import ids_attribute
from ..common.serving import Counts, answering, best_of, list_length
from ..common.vector_files import with_vectors, write_vectors
from .scoring import ItemScorer, same_for_all

log = logging.getLogger("freshbatch")


class Route(IntEnum):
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
            histories = self._histories_in(data)
            asked, user, seen = self._find_users(users, histories, counts)
            length = list_length(k, len(asked), self.num_items)
            is_banned = self._banned(items, exclude, counts)
            liked = seen.liked()
            route = self._routes(user, liked, histories is not None)
            is_new = (user < 0) | ~numbering.trained["user"][user]
            folded, popular = (
                [asked[at] for at in np.flatnonzero(chosen).tolist()]
                for chosen in (is_new & (route == Route.FROM_HISTORY), route == Route.POPULAR)
            )
            counts.add("new_users", "New users, scored from their history", folded, logging.INFO)
            counts.add(
                "users_without_history", "Users with no history, given popular items", popular
            )
            item = np.empty((len(asked), length), np.int64)
            score = np.empty(item.shape, np.float32)
            for code in set(route.tolist()):
                group = np.flatnonzero(route == code)
                for first in range(0, len(group), SPARSE_EVAL_ROWS):
                    rows = group[first : first + SPARSE_EVAL_ROWS]
                    if code == Route.OWN_SCORES:
                        scores = self._scores_of(upload(user[rows], self.device))
                    elif code == Route.FROM_HISTORY:
                        scores = self._scores_from(liked.rows(rows))
                    else:
                        scores = same_for_all(self._popularity(), len(rows))
                    hidden = _on_device(seen.rows(rows), self.device)
                    item[rows], score[rows] = best_of(self, scores, length, hidden, is_banned)
            row, item, rank, score = ranked_entries(item, score)
            names = id_column(np.array(asked, object)).take(row), self._column("item").take(item)
        table = pa.table({"user_id": names[0], "rank": rank, "item_id": names[1], "score": score})
        return counts.attached_to(table)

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
            is_trained = numbering.trained["item"]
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
            names = self._column("item").take(asked[row]), self._column("item").take(similar)
        table = pa.table(
            {"item_id": names[0], "rank": rank, "similar_id": names[1], "score": score}
        )
        return counts.attached_to(table)

    def export(self, folder: str | os.PathLike[str], data: Any = None) -> list[Path]:
        """Write items.parquet and users.parquet, of ids and vectors, and return their paths.

        A user's score for an item is the dot product of their vectors. If the model has a bias for
        each item, that is the last entry of the item's vector, and users have a 1 there. Users
        that the model never trained on are left out.

        Args:
            data: As for `recommend`. A model that scores users from their items needs it.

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
            products: object
            if self._SCORES_HISTORIES and (histories := self._histories_in(data)) is not None:
                asked, _, seen = self._find_users(None, histories, Counts())
                rows = np.flatnonzero(seen.liked().degrees())
                names = id_column(np.array(asked, object)).take(rows)
                products = self._scores_from(seen.liked().rows(rows))
            else:
                rows = np.flatnonzero(self._has_own_scores())
                names = self._column("user").take(rows)
                products = self._dot_products(upload(rows, self.device))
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
                "items": with_vectors({"item_id": self._column("item")}, items),
                "users": with_vectors({"user_id": names}, users),
            }
        return write_vectors(folder, tables, data)

    def _checked_ids(self, data: Any = None) -> Numbering:
        numbering = self._served_ids(data)
        sizes = [len(numbering.ids.get(axis, ())) for axis in ("user", "item")]
        if sizes != [self.num_users, self.num_items]:
            raise DataError(
                f"{type(self).__name__} was built for {self.num_users:,} users and "
                f"{self.num_items:,} items, but its ids are of {sizes[0]:,} and {sizes[1]:,}."
            )
        return numbering

    def _column(self, axis: str) -> pa.Array:
        ids = self._served_ids().ids[axis]
        return self._derived.get(f"{axis} column", None, [ids], lambda: id_column(ids.to_numpy()))

    def _histories_in(self, data: Any) -> Histories | None:
        if data is None or isinstance(data, Histories):
            return data
        if isinstance(data, UserItemDataModule):
            return data._histories
        notes: list[str] = []
        histories = Histories.of_source(data, self._served_ids().facts["reading"], notes)
        for note in notes:
            log.warning(note)
        return histories

    def _find_users(
        self, users: Any, histories: Histories | None, counts: Counts
    ) -> tuple[list[Any], NDArray[np.int64], Interactions]:
        """The users' ids, their indices in the model or -1, and a row of what each has seen."""
        own_users, own_items = self._served_ids().ids.values()
        if histories is None:
            asked = listed("users", own_users.to_numpy() if users is None else users)
            nothing = Interactions(np.zeros((0, 2), np.int32), None, (len(asked), self.num_items))
            return asked, own_users.indices_of(asked), nothing

        def match() -> tuple[Ids, NDArray[np.int64]]:
            return own_users.standing_for(histories.user_ids), own_items.places_of(
                histories.item_ids
            )

        user_ids, item_places = self._derived.get("data", None, [histories, own_items], match)
        asked = listed("users", user_ids.to_numpy() if users is None else users)
        seen = histories.pairs.rows(user_ids.indices_of(asked))
        unknown = np.unique(seen.items[item_places[seen.items] < 0])
        what = "Items of these users in data that the model does not know"
        counts.add("unknown_data", what, [histories.item_ids[item] for item in unknown])
        seen, _ = seen.renumbered(np.arange(len(asked)), item_places, (len(asked), self.num_items))
        return asked, own_users.indices_of(asked), seen

    def _routes(self, user: NDArray[np.int64], liked: Interactions, has_data: bool) -> NDArray[Any]:
        """Decide for each user where their scores come from."""
        if_unknown = np.where(liked.degrees() > 0, Route.FROM_HISTORY, Route.POPULAR)
        is_known = (user >= 0) & self._has_own_scores()[user]
        return np.where(is_known, Route.OWN_SCORES, if_unknown)

    def _banned(self, items: Any, exclude: Any, counts: Counts) -> Tensor | None:
        """bool [num_items]: the items that `items` lacks or that `exclude` has."""
        if items is None and exclude is None:
            return None
        is_banned = np.full(self.num_items, items is not None)
        for name, given in (("items", items), ("exclude", exclude)):
            if given is not None:
                index = self._served_ids().ids["item"].indices_of(ids := listed(name, given))
                counts.add_unknown(name, ids, index)
                is_banned[index[index >= 0]] = name == "exclude"
        return upload(is_banned, self.device)


def _on_device(pairs: Interactions, device: torch.device) -> Ragged | None:
    if len(pairs) == 0:
        return None
    cells, offsets = upload(pairs.pairs, device), upload(pairs.offsets, device)
    return Ragged.of_device_pairs(cells, offsets, pairs.shape[1], int(np.diff(pairs.offsets).max()))
