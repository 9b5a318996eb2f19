"""A user's files on a computer that lacks them. No Ray is started here."""

import pickle
import shutil
import subprocess
import sys

import cloudpickle
import pytest

from ding_marl.config.imports import load_module
from ding_marl.config.sent_files import UserFiles
from tests.helpers import ROOT

FILES = {
    "world.py": "import far_neighbour, far_package\ndef answer():\n    return far_package.later(), __file__",
    "far_neighbour.py": "",
    "far_package/__init__.py": "def later():\n    from far_package.deep import late\n    return late.VALUE",
    "far_package/deep/late.py": "VALUE = 42",
    "never_imported.py": "",
}
RECEIVER = """
import pathlib, pickle, sys
files, function, reference = pickle.load(sys.stdin.buffer)
files.install(pathlib.Path(sys.argv[1]))
from ding_marl.config.imports import load_object
from ding_marl.config.sent_files import relocated
assert load_object(relocated(reference)) is pickle.loads(function)
print(*pickle.loads(function)())
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, text in FILES.items():
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).write_text(text)
    name = load_module(str(tmp_path / "home" / "world.py")).__name__
    yield tmp_path / "home"
    for each in (name, "far_neighbour", "far_package"):
        del sys.modules[each]


@pytest.mark.parametrize("change", [None, "deleted", "edited"])
def test_a_file_its_neighbours_and_their_packages_arrive(home, change, tmp_path):
    files, world = UserFiles.gather(), load_module(str(home / "world.py"))
    assert set(files.sources[str(home)]) == set(FILES) - {"never_imported.py"}
    assert not [
        name for each in files.sources.values() for name in each if name.startswith(("ding_", "numpy"))
    ]
    only_ours = files._replace(modules={world.__name__: world.__file__})
    parcel = pickle.dumps((only_ours, cloudpickle.dumps(world.answer), f"{home / 'world.py'}:answer"))
    if change == "deleted":
        shutil.rmtree(home)
    elif change == "edited":
        (home / "far_package/deep/late.py").write_text("VALUE = 0")
    command = [sys.executable, "-c", RECEIVER, str(tmp_path / "copies")]
    done = subprocess.run(command, input=parcel, capture_output=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr.decode()
    value, file = done.stdout.decode().split(maxsplit=1)
    assert value == "42" and file.startswith(str(tmp_path / "copies" if change else home))
