"""Loads tokenizers and models from Hugging Face. This needs the `hf` extra."""

import os
from typing import Any

from ..errors import DataError


def from_pretrained(loader: str, name: Any, **settings: Any) -> Any:
    """Call `transformers.<loader>.from_pretrained` with a name on the hub, or with a folder."""
    if not isinstance(name, str | os.PathLike):
        raise DataError(f"Expected a Hugging Face name or a folder, not {name!r}.")
    try:
        import transformers
    except ImportError as error:
        raise DataError(f"{name} needs transformers: pip install 'freshbatch[hf]'.") from error
    try:
        load = getattr(transformers, loader).from_pretrained
        return load(os.fspath(name), trust_remote_code=False, **settings)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise DataError(
            f"Could not load {name} ({cause}). Check the name, or give a folder that holds it."
        ) from error
