import os
import sys
from typing import NamedTuple

import pytest
import torch

from ding_marl.cli import main
from ding_marl.config.imports import file_modules
from ding_marl.envs import clashes

torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def probe():
    """The real probe, which is switched off, since it would start a process for each of hundreds of runs."""
    real = clashes.probe
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clashes, "probe", lambda *_, **__: clashes.Probed())
        yield real


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Thousands of short runs would spend a fifth of their time there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="module", autouse=True)
def forget_loaded_files():
    """Or else each process that a later test starts would run them all again."""
    yield
    for name in file_modules():
        del sys.modules[name]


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
