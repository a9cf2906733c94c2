"""Memory-maps files, so that processes share their pages and the system can evict them."""

import mmap
import platform
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Without MAP_NORESERVE, Linux refuses a private mapping that is larger than RAM. Python has a name
# for the flag only from 3.13.
_IS_USUAL_LINUX = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if _IS_USUAL_LINUX else 0)


def mapped(stream: Any) -> NDArray[np.uint8]:
    """Map a whole open file copy-on-write: writes reach neither the file nor other processes."""
    how: Any = (
        {"flags": mmap.MAP_PRIVATE | _NO_RESERVE} if _NO_RESERVE else {"access": mmap.ACCESS_COPY}
    )
    return np.frombuffer(mmap.mmap(stream.fileno(), 0, **how), np.uint8)
