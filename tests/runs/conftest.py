import shutil
from pathlib import Path

import pytest

from ding_marl import serial_pipeline
from tests.runs.small import GAME


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    return serial_pipeline(GAME, out_dir=tmp_path_factory.mktemp("undisturbed")).run_dir


@pytest.fixture
def finished(undisturbed, tmp_path):
    return Path(shutil.copytree(undisturbed, tmp_path / "finished"))
