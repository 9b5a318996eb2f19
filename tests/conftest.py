import sys
from typing import NamedTuple

import pytest
import torch

from ding_marl.cli import main
from ding_marl.envs import clashes

torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def probe():
    """The real probe, which is switched off, since it would start a process for each of hundreds of runs."""
    real = clashes.probe
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clashes, "probe", lambda *_, **__: clashes.Probed())
        yield real


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """The command line, in this process and an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ding-marl", *map(str, words)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return Result(exit_.value.code or 0, *capsys.readouterr())

    return run
