"""The code and commands of docs/environments.md."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from ding_marl import evaluate
from tests.envs.harness import command

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "environments.md").read_text(encoding="utf-8")
EXAMPLES = [DOCS / "examples" / name for name in ("corridor.py", "corridor_train.py", "batched_guess.py")]


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    for example in EXAMPLES:
        shutil.copy(example, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


def test_the_page_shows_the_examples_as_they_are():
    assert re.findall(r"```python\n(.*?)```", PAGE, re.S) == [each.read_text() for each in EXAMPLES]


def test_the_tutorial_trains_a_team_that_guards_both_ends():
    names = runpy.run_path("corridor_train.py")
    assert names["result"].mean_return > 16 and names["result"].metrics == {"guarded": 2}
    assert set(names["env"].cells.values()) == {0, 4}


def test_the_pages_commands_run(capsys):
    pytest.importorskip("pygame")
    lines = re.findall(r"^ding-marl ((?:train|check-env) .*)", PAGE, re.M)
    short = "--max-env-step 32 policy.collect.n_sample=32 env.collector_env_num=2 env.n_evaluator_episode=1"
    assert len(lines) == 5
    for line in lines:
        status, out, err = command(
            capsys, *shlex.split(f"{line} {short}" if line.startswith("train") else line)
        )
        assert status == 0 and "state() raised" not in err, err
        assert ("Trained for 32 steps" if line.startswith("train") else "env.team_reward=mean") in out


def test_the_batched_example_pays_a_right_answer_once():
    class Reader:
        def reset(self):
            pass

        def act(self, observations):
            return {agent: int(seen.argmax()) for agent, seen in observations.items()}

    assert evaluate(Reader(), "batched_guess.py:Guess", 10).returns == [1] * 10
    assert evaluate("random", "batched_guess.py:Guess", 900).mean_return == pytest.approx(1 / 9, abs=0.04)
