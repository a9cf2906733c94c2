import logging

import pytest

from freshbatch.compat import feature


@pytest.fixture
def losses(monkeypatch):
    """The losses that freshbatch warns of during the test, in a process that has had none."""
    found = []

    class Handler(logging.Handler):
        def emit(self, record):
            if "private name" in record.getMessage():
                found.append(record.args[0])

    monkeypatch.setattr(feature, "_reported_losses", set())
    feature.log.addHandler(handler := Handler(logging.WARNING))
    yield found
    feature.log.removeHandler(handler)
