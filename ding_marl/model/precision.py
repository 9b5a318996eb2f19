"""Networks work in float32, whatever default a user's program or simulator has given PyTorch."""

import contextlib
import threading

import numpy as np
import torch


class _InFloat32(contextlib.ContextDecorator):
    """Makes float32 the default only while networks work, since a simulator may depend on its own.

    The default belongs to the process, so of several threads the last to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._before = threading.Lock(), 0, torch.float32

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._before = torch.get_default_dtype()
                if self._before != torch.float32:
                    torch.set_default_dtype(torch.float32)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._before != torch.float32:
                torch.set_default_dtype(self._before)


in_float32 = _InFloat32()


def flush_denormals() -> None:
    """Have this thread treat denormal numbers, which are slow, as zero."""
    for kind in (np.float32, np.float64):
        np.finfo(kind)  # older NumPy measures these on first use, and would warn and keep a wrong value
    torch.set_flush_denormal(True)
