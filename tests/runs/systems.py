"""Stand-ins for a full disk, for Windows' rules, and for waiting."""

import contextlib
import errno
import io
import os
from pathlib import Path

import psutil


class Clock:
    """Takes the place of the module `time`. Each sleep is instant, and calls `meanwhile` with the time."""

    def __init__(self, meanwhile=lambda now: None):
        self.now, self._meanwhile = 0.0, meanwhile

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        self._meanwhile(self.now)


@contextlib.contextmanager
def no_file_beyond(size):
    """The system itself refuses the writes, so they fail in every library as they do on a full disk."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def in_use(path):
    path = os.path.realpath(path)
    opened = any(file.path == path for file in psutil.Process().open_files())
    return opened or f" {path}\n" in Path("/proc/self/maps").read_text()


def follow_windows_rules(monkeypatch):
    """A file that is open or mapped cannot be renamed, replaced or removed, and text mode writes CR LF."""

    def refusing(action):
        def guarded(*paths, **options):
            if any(map(in_use, paths)):
                raise PermissionError(errno.EACCES, "The file is being used by another process")
            return action(*paths, **options)

        return guarded

    def open_file(file, mode="r", buffering=-1, encoding=None, errors=None, newline=None, *rest, **options):
        if newline is None and "b" not in mode and "r" not in mode:
            newline = "\r\n"
        return real_open(file, mode, buffering, encoding, errors, newline, *rest, **options)

    real_open = io.open
    monkeypatch.setattr(io, "open", open_file)
    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
