"""Processes of our own: how one is started, spoken to and stopped.

A child is a new interpreter that runs one function of this library. It never imports the user's `__main__`,
so scripts need no main guard. Requests and replies are pickles on its standard input and output. Closing
its input asks it to stop, which the system also does if the parent dies.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from ding_marl.errors import Forgiving, RunError, describe_with_traceback
from ding_marl.processes import kill_tree

_EXIT_SECONDS = 3


class ChildFailed(RunError):
    """Its function raised. The message is its account of that."""


class ChildExited(RunError):
    """It ended with no reply."""


class ChildSilent(RunError):
    """It gave no reply in time. The message is its stack, if it could say."""


class Child:
    def __init__(
        self,
        function: Callable[["Parent"], None] | list[str],
        grace_seconds: float,
        own_group: bool = False,
        **options: Any,
    ) -> None:
        """Once asked to stop, it has `grace_seconds` before it kills itself. `options` are Popen's.

        With `own_group`, and where the system has process groups, what it started ends with it even if it
        crashes. In place of a function may stand the command of a program that speaks as `Parent` does.
        """
        self._leads_group = own_group and hasattr(os, "killpg")
        options.setdefault("start_new_session", self._leads_group)
        self.process: Any = subprocess.Popen(
            function if isinstance(function, list) else _command(function, grace_seconds),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **options,
        )
        # A thread reads the pipe, because Windows cannot wait on one with a time-out.
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, request: Any) -> None:
        _send(self.process.stdin, ("request", request))

    def receive(self, seconds: float | None = None) -> Any:
        try:
            kind, payload = self._replies.get(timeout=seconds)
        except queue.Empty:
            _send(self.process.stdin, ("where", None))
            try:
                kind, payload = self._replies.get(timeout=1)
            except queue.Empty:
                kind, payload = "stack", ""
            if kind == "stack":
                raise ChildSilent(payload) from None
        if kind == "stack":  # the late answer to a question asked just as a slow request finished
            return self.receive(seconds)
        if kind == "failed":
            raise ChildFailed(payload)
        if kind == "exited":
            self.end(_EXIT_SECONDS)
            raise ChildExited(self.ending())
        return payload

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def ending(self) -> str:
        status = self.process.returncode
        return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def end(self, seconds: float = 0) -> None:
        """Wait that long for it to end, and then kill it with all that it started."""
        try:
            self.process.wait(max(seconds, 0))
        except subprocess.TimeoutExpired:
            kill_tree(self.process.pid)
            self.process.wait()
        if self._leads_group:
            self._leads_group = False  # once only, since the system may give the number to another
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.ask_to_stop()

    def _listen(self) -> None:
        for reply in _messages(self.process.stdout):
            self._replies.put(reply)
        self._replies.put(("exited", None))


class Parent:
    """The child's end. Iterating gives the requests, until it is asked to stop."""

    def __init__(self, grace_seconds: float) -> None:
        # Moved aside, so that what an environment or a program that it starts prints or reads stays out.
        requests, self._pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout, sys.stderr = Forgiving(sys.stdout), Forgiving(sys.stderr)
        self.asked_to_stop = threading.Event()
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(requests, grace_seconds), daemon=True).start()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._requests.get, None)

    def receive(self) -> Any:
        """The next request. Exits if there will be none."""
        return next(iter(self), None) or sys.exit(1)

    def send(self, reply: Any, kind: str = "reply") -> None:
        _send(self._pipe, (kind, reply))

    def _listen(self, pipe: IO[bytes], grace_seconds: float) -> None:
        """Runs beside the work, so that a stuck child can be located and cannot outlive its parent."""
        for kind, request in _messages(pipe):
            if kind == "where":
                frame = sys._current_frames()[threading.main_thread().ident or 0]
                self.send("".join(traceback.format_stack(frame, limit=4)), "stack")
            else:
                self._requests.put(request)
        self._requests.put(None)
        self.asked_to_stop.set()
        time.sleep(grace_seconds)
        kill_tree(os.getpid(), spare_root=True)
        os._exit(1)


def serve(module: str, function: str, grace_seconds: float) -> None:
    """The child's main program."""
    parent = Parent(grace_seconds)
    try:
        getattr(import_module(module), function)(parent)
    except Exception as error:
        parent.send(describe_with_traceback(error), "failed")
        sys.exit(1)


def _command(function: Callable[[Parent], None], grace_seconds: float) -> list[str]:
    start = (
        f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); from {__name__} import serve; "
        f"serve({function.__module__!r}, {function.__name__!r}, {grace_seconds})"
    )
    # -P, or a user's file called random.py, say, would replace the standard one.
    return [sys.executable, "-P", "-u", "-c", start]


def _send(pipe: IO[bytes], message: tuple[str, Any]) -> None:
    data = pickle.dumps(message)
    with contextlib.suppress(OSError, ValueError):  # the other end has gone, which reading will tell
        pipe.write(data)
        pipe.flush()


def _messages(pipe: IO[bytes]) -> Iterator[tuple[str, Any]]:
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError), pipe:
        while True:
            yield pickle.load(pipe)
