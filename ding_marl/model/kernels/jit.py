"""How kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.extending

from ding_marl.envs.compiled import cached_jit

# Sums may be reordered, so that loops vectorise; NaN and infinity must still come through.
_FLAGS: dict[str, Any] = dict(
    nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"}, no_cfunc_wrapper=True
)
# Kernels hold code from these files, so their contents are a part of each cache's name.
_EMITTERS = zlib.crc32(
    b"".join(
        Path(__file__).with_name(f"{name}.py").read_bytes()
        for name in ("addresses", "emitting", "product", "rowwise", "sparse_product")
    )
)
# Untyped, because callers leave out the first argument, which numba supplies.
intrinsic: Any = numba.extending.intrinsic


def kernel(function: Callable[..., Any], **flags: Any) -> Any:
    """Cached on disk where possible. The cache watches one file, so helpers go beside their kernel."""
    function.__qualname__ += f".{_EMITTERS:08x}"
    return cached_jit(function, **_FLAGS | flags)


def exact_kernel(function: Callable[..., Any]) -> Any:
    """One that adds and divides as it is written."""
    return kernel(function, fastmath=False)


def helper(function: Callable[..., Any], **flags: Any) -> Any:
    """Callable from kernels only, which makes it quicker to compile.

    Always inlined. Otherwise the process that compiles calls a differently optimised copy than those that
    load the cache, whose sums round differently, and a resumed run would not be exact.
    """
    flags = _FLAGS | {"no_cpython_wrapper": True, "forceinline": True} | flags
    return numba.njit(**flags)(function)
