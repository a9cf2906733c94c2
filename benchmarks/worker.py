"""The process of one contender. A peer's environment runs this file, and has no freshbatch."""

import platform
import sys
import traceback
from contextlib import suppress
from importlib import metadata
from multiprocessing.connection import Connection

import torch
from timing import Dismissed, Result, Turns

_PACKAGES = (
    "freshbatch torch numpy numba triton lightning "
    "torch-geometric pyg-lib lenskit recbole rectools implicit"
)


def serve(connection: Connection) -> None:
    result = Result(versions={"python": platform.python_version()})
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            result.versions[package] = metadata.version(package)
    try:
        work, device, threads = connection.recv()
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        torch.empty(1, device=device)  # starts CUDA, which is nobody's set-up
        work(Turns(connection, device, result))
    except Dismissed:
        return
    except Exception as error:
        traceback.print_exc()
        result.status = "missing" if isinstance(error, ModuleNotFoundError) else "failed"
        result.reason = f"{type(error).__name__}: {error}".splitlines()[0][:200]
    connection.send((result, True))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
