"""How the CPU kernels are compiled and cached, and the instructions that Numba has no word for."""

import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import caching, cgutils
from numpy.typing import NDArray

from .code_digest import code_digest

log = logging.getLogger("freshbatch")

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_STEP_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}

# A kernel may call the steps and use the constants of its own file and of this folder, only.
_DIGEST = code_digest(Path(__file__).parent)[:12]


class _OptionalCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, except that a full disk or a file that was cut short does not end the run."""

    _FAULTS = OSError, EOFError, pickle.UnpicklingError
    _has_warned = False

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except self._FAULTS:
            self._forget()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except self._FAULTS as error:
            self._forget()
            if not _OptionalCache._has_warned:
                _OptionalCache._has_warned = True
                log.warning(
                    "Cannot write to %s (%s), so the kernels will be compiled again next time. "
                    "Set NUMBA_CACHE_DIR to a folder with room.",
                    self.cache_path,
                    getattr(error, "strerror", None) or error,
                )

    def _forget(self) -> None:
        """Empty the index. Numba writes it first, so it may name a file that holds other code."""
        with suppress(OSError):
            self.flush()


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    # Numba watches a kernel's own file only, but it names the cached files after the function.
    # A cached file imports its module by name, and in a clone this package has two names.
    function.__qualname__ += f"_{function.__module__.partition('.')[0]}_{_DIGEST}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable cache folder, as in a read-only container
        compiled._cache = _OptionalCache(function)  # what cache=True does with Numba's own class
    return cast(_Function, compiled)


def step(function: _Function) -> _Function:
    """Compile a function that only kernels call, and that allocates nothing.

    It needs no wrapper for Python and no reference counts, which saves compile time and atomics.
    """
    return cast(_Function, numba.njit(**_STEP_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """A step that is taken for each slot, where a call would cost more than the work."""
    return cast(_Function, numba.njit(forceinline=True, **_STEP_OPTIONS)(function))


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def high_product(_: Any, left: Any, right: Any) -> Any:
    """`left * right >> 64` for two uint64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return numba.uint64(numba.uint64, numba.uint64), emit


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def only_if(_: Any, condition: Any, value: Any) -> Any:
    """The uint64 `value` or 0, for a coin toss. LLVM would make a branch of a plain product."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments, ir.IntType(64)(0))
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return numba.uint64(numba.boolean, numba.uint64), emit


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]`, and go on computing while it arrives."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        # Read data into the second-level cache, which can wait for more lines than the first can.
        flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *flags])

    return numba.void(array, index), emit


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def stream_words(_: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """Copy 16 bytes to a place that is aligned to 16, without reading that into the cache first.

    Call `end_streaming` before another thread reads them.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(array: int) -> Any:
            data = context.make_array(signature.args[array])(
                context, builder, arguments[array]
            ).data
            vectors = ir.VectorType(cgutils.int32_t, 4).as_pointer()
            return builder.bitcast(builder.gep(data, [arguments[array + 1]]), vectors)

        store = builder.store(builder.load(address(0), align=1), address(2), align=16)
        store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return numba.void(source, at, target, to), emit


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def end_streaming(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), emit
