import pytest

from .helpers import workspace


@pytest.fixture(autouse=True)
def in_workspace():
    with workspace():
        yield
