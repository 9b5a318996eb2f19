"""Simulators that are jealous or fragile. No PyTorch here, since workers import this file."""

from pathlib import Path

from tests.envs.toys import Scripted


class Licensed(Scripted):
    """An open copy holds the file `folder/port`, which no other may. It pays its port, and `bonus`."""

    def __init__(self, folder, port=0, bonus=0):
        super().__init__(reward=lambda env, agent: (port + bonus) * (agent == "a"))
        self.seat = Path(folder, str(port))
        self.seat.touch(exist_ok=False)

    def close(self):
        self.seat.unlink()
