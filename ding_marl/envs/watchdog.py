"""Reporting a call of the environment, in this process, that does not return."""

import signal
import sys
import threading
import time
import traceback
from typing import Any

from ding_marl.envs.blame import Stuck
from ding_marl.errors import notice

NOTICE_SECONDS = 60.0
_POLL_SECONDS = 0.2
# Only a signal breaks into a blocking call. This one is seldom taken: test runners use SIGALRM, and
# schedulers SIGUSR1 and SIGUSR2.
_SIGNAL: Any = getattr(signal, "SIGVTALRM", None)
_lock = threading.Lock()


class Watchdog:
    """A `with` statement around each call. A thread watches, for as long as calls keep coming."""

    def __init__(self, limit: float | None = None) -> None:
        """With a `limit` in seconds, a call is interrupted where the system allows. Else it is only noted."""
        self._limit = limit
        self._since: float | None = None  # of the call under way
        self._caller = 0
        self._watched = self._noted = self._overdue = False
        self._handler: Any = None  # the one to put back

    def __enter__(self) -> None:
        if self._limit and _SIGNAL and threading.current_thread() is threading.main_thread():
            self._handler = signal.signal(_SIGNAL, self._interrupt) or signal.SIG_DFL
        with _lock:
            self._since, self._caller = time.monotonic(), threading.get_ident()
            if not self._watched:
                self._watched = True
                threading.Thread(target=self._watch, name="ding-marl watchdog", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._since, self._overdue = None, False
        if self._handler is not None:
            signal.signal(_SIGNAL, self._handler)
            self._handler = None

    def _watch(self) -> None:
        seconds = self._limit or NOTICE_SECONDS
        while True:
            time.sleep(_POLL_SECONDS)
            with _lock:
                if self._since is None:
                    self._watched = False
                    return
                if time.monotonic() - self._since < seconds:
                    continue
                self._since = time.monotonic()  # the copies after this one get their time too
                if self._handler is not None:
                    self._overdue = True
                    signal.pthread_kill(self._caller, _SIGNAL)
                    continue
                frame = sys._current_frames().get(self._caller)
            if not self._noted:  # once, since an environment that is only slow would fill the screen
                self._noted = True
                notice(
                    f"The environment may be stuck: no answer in {seconds:g} s. It is here:\n"
                    f"{''.join(traceback.format_stack(frame, limit=4))}"
                    "The run waits for it. With env_manager.type=subprocess, a stuck copy is ended."
                )

    def _interrupt(self, *_: object) -> None:
        if self._overdue:
            self._overdue = False
            raise Stuck(f"no answer in {self._limit:g} s")
