"""Files as memory that processes share, and that the system may drop and read again."""

import mmap
import platform
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Linux refuses a private mapping larger than RAM without this flag, which Python names from 3.13.
_IS_USUAL_LINUX = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if _IS_USUAL_LINUX else 0)


def mapped(stream: Any) -> NDArray[np.uint8]:
    """A whole open file, copy-on-write: a write changes neither it nor any other process."""
    how: Any = (
        {"flags": mmap.MAP_PRIVATE | _NO_RESERVE} if _NO_RESERVE else {"access": mmap.ACCESS_COPY}
    )
    return np.frombuffer(mmap.mmap(stream.fileno(), 0, **how), np.uint8)
