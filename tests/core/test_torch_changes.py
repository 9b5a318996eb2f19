"""PyTorch with its private parts changed, or with float64 as its default."""

import pytest
import torch
from torch import nn

from ding_marl import ConfigError, Trainer, export, load_actor, serial_pipeline
from ding_marl.model import torch_private
from tests import tasks
from tests.core.test_devices import task_for, tiny, weights
from tests.helpers import same_weights

PRIVATE = ("_fused_adam_", "_foreach_copy_", "_foreach_add_", "_foreach_lerp_")


@pytest.fixture
def try_again():
    """Forgets what was found out about PyTorch."""

    def forget():
        torch_private._working.cache_clear()
        torch_private._note_change.cache_clear()

    forget()
    yield forget
    forget()


@pytest.mark.parametrize("change", ["removed", "other arguments", "other meaning"])
def test_training_survives_a_change_of_private_functions_and_says_so(
    try_again, monkeypatch, capsys, tmp_path, change
):
    config = tiny("qmix", {"policy.fused": False})  # the kernels have an Adam of their own
    expected = serial_pipeline(config, env_fn=tasks.Task, out_dir=tmp_path / "before")
    assert "slower way" not in capsys.readouterr().err
    for name in PRIVATE:
        if change == "removed":
            monkeypatch.delattr(torch, name)
        else:
            monkeypatch.setattr(
                torch, name, (lambda: 0) if change == "other arguments" else lambda *_, **__: 0
            )
    try_again()
    trained = serial_pipeline(config, env_fn=tasks.Task, out_dir=tmp_path / "after")
    torch.testing.assert_close(weights(trained.modules), weights(expected.modules), rtol=0, atol=1e-5)
    said = capsys.readouterr().err
    assert [said.count(f"changed its {name} ") for name in PRIVATE] == [1, 1, 1, 1]


def test_the_public_adam_gives_the_numbers_worked_by_hand(try_again, monkeypatch):
    monkeypatch.delattr(torch, "_fused_adam_")
    ours, mean, square = torch.zeros(3, 2)
    for step, gradient in enumerate(torch.tensor([[1.0, -2.0], [3.0, 0.0]]), 1):
        torch_private.adam(ours, gradient, mean, square, torch.tensor(step), 0.1)
    # The second step is 0.1 * (0.39 / 0.19) / sqrt(0.009999 / 0.001999), and likewise for the other weight.
    assert ours.tolist() == pytest.approx([-0.1 - 0.091778, 0.1 + 0.067006], abs=3e-6)


def test_hooks_that_cannot_be_seen_are_assumed(try_again, capsys):
    layer = nn.Linear(1, 1)
    assert not torch_private.may_have_hooks(layer)
    del layer._forward_hooks
    assert torch_private.may_have_hooks(layer) and "_forward_hooks" in capsys.readouterr().err


@pytest.fixture
def precise():
    """Makes a task one that sets float64 as it opens, and depends on it."""

    def variant(task):
        class Precise(task):
            def __init__(self):
                super().__init__()
                torch.set_default_dtype(torch.float64)

            def step(self, actions):
                assert torch.zeros(()).dtype == torch.float64
                return super().step(actions)

        return Precise

    yield variant
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("policy", "settings"),
    [("qmix", {"reward_model.type": "icm"}), ("happo", {"policy.fused": False}), ("mat", {}), ("matd3", {})],
)
def test_a_default_of_float64_changes_nothing_and_is_left_to_the_simulator(
    precise, tmp_path, policy, settings
):
    def train(task, run):
        serial_pipeline(tiny(policy, settings), env_fn=task, max_env_step=32, out_dir=run)
        return Trainer.resume(run, 64, env_fn=task).run()

    expected = train(task_for(policy), tmp_path / "32")
    assert same_weights(train(precise(task_for(policy)), tmp_path / "64").modules, expected.modules)
    actor = load_actor(tmp_path / "64", "latest")
    observations, infos = task_for(policy)().reset(seed=0)
    assert str(actor.act(observations, infos)) == str(expected.actor().act(observations, infos))
    assert torch.get_default_dtype() == torch.float64


def test_a_model_in_float64_is_refused_with_the_fix(precise, tmp_path):
    task = precise(tasks.Task)
    task()
    with pytest.raises(ConfigError, match=r"Call \.float\(\) on it"):
        Trainer(tiny("mappo"), env_fn=task, model=nn.Linear(3, 3), out_dir=tmp_path)
    assert serial_pipeline(
        tiny("mappo"), env_fn=task, model=nn.Linear(3, 3).float(), out_dir=tmp_path
    ).env_step


@pytest.mark.slow
def test_export_with_a_default_of_float64(precise, tmp_path):
    serial_pipeline(tiny("mappo"), env_fn=precise(tasks.Task), out_dir=tmp_path / "run")
    assert export(tmp_path / "run", tmp_path / "team.onnx").difference < 1e-4
