"""The version of what checkpoints store. docs/architecture.md lists its fields."""

from .errors import DataError

CHECKPOINT_FORMAT = 2
DATAMODULE_FORMAT = 1
LOADER_FORMAT = 1


def check_format(version: int, newest: int = CHECKPOINT_FORMAT) -> None:
    if version > newest:
        raise DataError(
            f"The checkpoint has format {version}, and this freshbatch reads up to "
            f"{newest}. Upgrade freshbatch."
        )
