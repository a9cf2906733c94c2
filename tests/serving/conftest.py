from functools import cache
from types import SimpleNamespace

import pytest

from .helpers import clicks, fitted, new_recommender, recommender_data


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives the run of a recommender by its name. Tests load their own model from its path."""

    @cache
    def run(name):
        datamodule, path = (
            recommender_data(name, clicks()),
            tmp_path_factory.mktemp(name) / "a.ckpt",
        )
        kind = type(fitted(new_recommender(name, datamodule), datamodule, path))
        load = lambda path=path: kind.load_from_checkpoint(path)  # noqa: E731
        return SimpleNamespace(datamodule=datamodule, path=path, load=load)

    return run
