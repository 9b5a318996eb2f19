"""Lines for the user, whatever has become of standard error."""

import io
import os
import subprocess
import sys

import pytest

from ding_marl.errors import notice, say


def test_lines_go_to_standard_error(capsys):
    say("plain")
    notice("decided")
    assert capsys.readouterr() == ("", "plain\nnote: decided\n")


@pytest.mark.parametrize("closed", [True, False])
def test_a_closed_or_missing_standard_error_drops_the_line(closed, capsys, monkeypatch):
    stream = io.StringIO()
    stream.close()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream if closed else None)
        notice("unheard")
    assert capsys.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a broken pipe as an invalid argument")
def test_a_broken_pipe_changes_neither_the_work_nor_the_exit_status():
    reader, writer = os.pipe()
    os.close(reader)
    program = "from ding_marl.errors import notice; notice('one'); notice('two'); print('saved')"
    done = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=writer, text=True)
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, "saved\n")
