"""The version of what checkpoints store. docs/architecture.md lists its fields."""

from freshbatch.errors import DataError

CHECKPOINT_FORMAT = 1


def check_format(version: int) -> None:
    if version > CHECKPOINT_FORMAT:
        raise DataError(
            f"The checkpoint has format {version}, and this freshbatch reads up to "
            f"{CHECKPOINT_FORMAT}. Upgrade freshbatch."
        )
