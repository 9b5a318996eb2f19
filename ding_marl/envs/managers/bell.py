"""One byte on a socket, to wake a worker or its parent.

Their other messages pass through a thread on each side, and waking two more threads for each step would
cost a quick simulator a few percent of its speed.
"""

import contextlib
import os
import socket
import sys

STEP, STEP_AND_SURVIVE, DONE, MESSAGE = (bytes([each]) for each in range(4))
GONE = b""


class Bell:
    """One end. With no socket, as on Windows, whose children inherit none, it only ever says MESSAGE."""

    def __init__(self, descriptor: int | None) -> None:
        self.is_wired, self._owner = descriptor is not None, os.getpid()
        self._socket = None if descriptor is None else socket.socket(fileno=descriptor)
        if self._socket is not None:
            self._socket.set_inheritable(False)

    def ring(self, byte: bytes) -> None:
        if self._socket is not None:
            with contextlib.suppress(OSError):  # the other end has gone, which waiting will tell
                self._socket.send(byte)

    def wait(self, seconds: float | None = None) -> bytes | None:
        """None if it has not rung in time."""
        if self._socket is None:
            return MESSAGE
        try:
            self._socket.settimeout(seconds)
            return self._socket.recv(1)
        except TimeoutError:
            return None
        except OSError:
            return GONE

    def close(self) -> None:
        """A fork of the simulator holds the socket too, and must neither keep it open nor shut it."""
        if self._socket is not None and os.getpid() == self._owner:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()


def wire() -> list[int | None]:
    """The descriptors of two ends."""
    return [None, None] if sys.platform == "win32" else [each.detach() for each in socket.socketpair()]
