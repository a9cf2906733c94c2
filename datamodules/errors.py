"""The one exception for bad input."""


class DataError(ValueError):
    """The data or an option cannot be used. The message names the cause and the way out."""
