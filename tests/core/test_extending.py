"""Parts from a user's own files and packages: the manual's examples, and auxiliary losses."""

import json
import os
import shlex
import shutil

import pytest
import torch
from torch import nn

from ding_marl import ConfigError, RunError, export, load_metrics, resume, serial_pipeline
from ding_marl.model import ActorCritic, WithLosses
from tests import tasks
from tests.core.test_docs import DOCS, blocks
from tests.helpers import brief, command

EXAMPLES = DOCS / "examples" / "extensions"
COMMANDS = blocks("extending.md", "sh")[0].splitlines()
# For each command: the least final return, and a metric. In the two-step game random play earns 4.75.
EXPECTED = {
    "environment": (0, "entropy"),
    "model": (7, "entropy"),
    "mixer": (7, "auxiliary/unevenness"),
    "policy": (8, "loss"),
    "reward_model": (8, "curiosity/rebuild_loss"),
    "stage": (7, "steps_since_best"),
    "team_model": (2, "auxiliary/speech"),
}


@pytest.mark.parametrize(
    ("example", "line"),
    [
        pytest.param(
            name, line, id=name, marks=[pytest.mark.slow] * (name in ("policy", "reward_model", "team_model"))
        )
        for name, line in zip(EXPECTED, COMMANDS, strict=True)
    ],
)
def test_an_example_learns(cli, example, line):
    assert f"{example}.py]" in line
    words = [
        word.replace("import_names=[", "import_names=[@").replace(".py,", ".py,@")
        for word in shlex.split(line)
    ]
    words = [word.replace("@", f"{EXAMPLES}{os.sep}") for word in words]
    result = cli(*words[1:], "--out", "run")
    assert result.status == 0, result.err
    rows, (least, metric) = load_metrics("run"), EXPECTED[example]
    assert rows[-1]["eval/mean_return"] >= least and any(metric in row for row in rows)
    if example == "stage":
        assert rows[-1]["env_step"] < 40_000
        resume("run", 50_000)  # rebuilt from the config, and still out of patience
        assert load_metrics("run")[-1]["env_step"] == rows[-1]["env_step"] + 128
    if example == "team_model":
        assert export("run", "team.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "settings", "needed"),
    [
        ("model", {"policy.model.type": "small"}, True),
        ("policy", {"policy.type": "huber_qmix"}, True),
        ("stage", {"stages": [{"type": "patience"}]}, False),
    ],
)
def test_a_fresh_process_exports_registered_parts_and_imports_no_others(tmp_path, example, settings, needed):
    """Case N12."""
    file, imported = tmp_path / "parts.py", tmp_path / "imported"
    file.write_text(
        f"import runpy\nrunpy.run_path({str(EXAMPLES / f'{example}.py')!r})\nopen('imported', 'w')"
    )
    values = brief("qmix", settings | {"env.env_id": "games/two_step", "import_names": [str(file)]})
    (tmp_path / "config.json").write_text(json.dumps(values))
    trained = command("train", "config.json", "--max-env-step", 64, "--out", "run", cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    imported.unlink()
    exported = command("export", "run", "team.onnx", cwd=tmp_path)
    assert exported.returncode == 0 and (tmp_path / "team.onnx").exists(), exported.stderr
    assert imported.exists() == (f"will now run: {file}" in exported.stderr) == needed


def test_a_mixer_takes_under_30_lines():
    assert len((EXAMPLES / "mixer.py").read_text(encoding="utf-8").splitlines()) < 30


@pytest.mark.slow
def test_an_installed_plug_in_needs_no_import_names(tmp_path):
    package, record = tmp_path / "my_package", tmp_path / "my_package-1.0.dist-info"
    package.mkdir()
    record.mkdir()
    (package / "parts.py").write_text("from my_package import environment, mixer, stage\n")
    shutil.copytree(EXAMPLES, package, dirs_exist_ok=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: my-package\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[ding_marl.plugins]\nmy_parts = my_package.parts\n")
    words = "train --env swap --policy qmix policy.mixer.type=weighted_sum --max-env-step 1200 --out run"
    result = command(*words.split(), "stages=[{type: patience}]", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert {"auxiliary/unevenness", "steps_since_best"} <= load_metrics(tmp_path / "run")[-1].keys()


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ({"type": "patiance"}, "patience"),
        ({"type": "patience", "step": 3}, "'step'"),
        ({}, "'type' is missing"),
    ],
)
def test_a_bad_stage_is_refused_before_a_folder_is_made(tmp_path, stage, words):
    settings = {"import_names": [str(EXAMPLES / "stage.py")], "stages": [stage]}
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(brief("vdn", settings), env_fn=tasks.Task, out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


class Pulled(nn.Linear):
    """`spare` has no effect on the output, so only the auxiliary loss can move it."""

    def __init__(self, *sizes, name="pull", shape=()):
        super().__init__(*sizes)
        self.spare, self.name = nn.Parameter(torch.zeros(shape)), name

    def forward(self, rows):
        return WithLosses(super().forward(rows), {self.name: (self.spare - 1).square()})


@pytest.mark.parametrize(
    "name", ["qmix", "iql", "wqmix", "qtran", "pqn", "mappo", "happo", "coma", "masac", "hasac"]
)
def test_an_auxiliary_loss_is_descended_and_logged(tmp_path, name):
    model = Pulled(3, 3)
    serial_pipeline(brief(name), model=model, env_fn=tasks.Task, max_env_step=128, out_dir=tmp_path)
    assert 0 < model.spare < 0.1
    assert (model.spare.item() - 1) ** 2 < load_metrics(tmp_path)[-1]["auxiliary/pull"] < 1


def test_an_actors_and_a_critics_losses_are_kept_apart(tmp_path):
    model = ActorCritic(Pulled(3, 3, name="actor"), Pulled(6, 1, name="critic"))
    settings = {"policy.learn.critic_learning_rate": 0.01, "policy.learn.epoch_per_collect": 1}
    serial_pipeline(
        brief("mappo", settings), model=model, env_fn=tasks.Task, max_env_step=64, out_dir=tmp_path
    )
    # Adam's first step is as long as its learning rate.
    assert [model.actor.spare.item(), model.critic.spare.item()] == pytest.approx([0.001, 0.01], rel=0.01)


def test_losses_that_cannot_be_used_are_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"Take each one's \.mean\(\)"):
        serial_pipeline(
            brief("vdn"), model=Pulled(3, 3, shape=(2,)), env_fn=tasks.Task, out_dir=tmp_path / "a"
        )
    with pytest.raises(RunError, match="use happo"):
        serial_pipeline(brief("hatrpo"), model=Pulled(3, 3), env_fn=tasks.Task, out_dir=tmp_path / "b")
