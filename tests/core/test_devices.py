"""Training on a GPU: a pretend one, and a real one where there is one."""

import contextlib

import numpy as np
import pytest
import torch
from torch import nn

from ding_marl import ConfigError, Trainer, load_actor, load_metrics, serial_pipeline
from ding_marl.data.meter import Meter
from ding_marl.model import backend
from ding_marl.registry import POLICY_REGISTRY
from tests import tasks
from tests.helpers import brief, needs_gpu, same_weights
from tests.pretend_gpu import PretendGPUs
from tests.runs.recorded import ON_POLICY, VALUE

BUILT_IN = (*VALUE, *ON_POLICY, "masac", "hasac", "maddpg", "matd3")
CUDA = {"policy.cuda": True}


@pytest.fixture
def gpus():
    with PretendGPUs().installed() as pretend:
        yield pretend


@pytest.fixture
def acting_on_the_gpu(monkeypatch):
    monkeypatch.setattr(backend, "_MOST_MULTIPLICATIONS_FOR_A_CPU_STEP", 0)


def tiny(policy, settings=None):
    """Two iterations of 32 steps, with few updates."""
    learn = POLICY_REGISTRY.get(policy).Options.model_fields["learn"].annotation.model_fields
    few = {"update_per_collect": 2, "epoch_per_collect": 1, "cg_iters": 2, "batch_size": 16}
    few = {f"policy.learn.{key}": value for key, value in few.items() if key in learn}
    short = {"policy.collect.n_sample": 32, "max_env_step": 64, "env.n_evaluator_episode": 1}
    return brief(policy, few | short | (settings or {}))


class Gliding(tasks.Steering):
    possible_agents = ["b", "c"]


def task_for(policy):
    return Gliding if policy in ("maddpg", "matd3") else tasks.Mortal


def weights(module):
    return torch.cat([weight.detach().cpu().flatten() for weight in module.parameters()])


def learned(run):
    rows = load_metrics(run)
    return {
        key: value
        for row in rows
        for key, value in row.items()
        if not key.startswith(("time/", "eval/returns"))
    }


def test_the_pretend_gpu_refuses_what_a_real_one_would(gpus):
    here, there = torch.ones(2), torch.ones(2, device="cuda")
    for mistake in (
        lambda: here + there[:],
        lambda: there + there.to("cuda:1"),
        lambda: here[there.long()],
        lambda: torch.stack([here[0], there[0]]),
        lambda: here[0].add_(there[0]),
        lambda: (2 * there).numpy(),
    ):
        with pytest.raises((RuntimeError, TypeError), match="same device|NumPy"):
            mistake()
    assert (there[here.long()] * here[0]).cpu().tolist() == [1, 1]


RUNS = [
    *((policy, task_for(policy), {}) for policy in BUILT_IN),
    (
        "qmix",
        tasks.Pictures,
        {"reward_model.type": "icm", "policy.other.replay_buffer.type": "prioritized"},
    ),
    ("ippo", tasks.Nim, {"reward_model.type": "rnd", "policy.model.lstm_type": "lstm"}),
    ("masac", tasks.Nim, {"policy.model.use_lstm": True, "policy.nstep": 2}),
    ("happo", tasks.Steering, {}),
]


@pytest.mark.usefixtures("acting_on_the_gpu")
@pytest.mark.parametrize(("policy", "task", "settings"), RUNS)
def test_a_gpu_learns_and_logs_what_the_plain_cpu_path_does(tmp_path, policy, task, settings):
    plain = tiny(policy, settings | {"policy.fused": False})
    expected = serial_pipeline(plain, env_fn=task, out_dir=tmp_path / "cpu")
    with PretendGPUs().installed():
        trained = serial_pipeline(tiny(policy, settings | CUDA), env_fn=task, out_dir=tmp_path / "gpu")
        assert all(weight.is_cuda for weight in trained.modules.parameters())
    assert same_weights(trained.modules, expected.modules)
    logged = learned(tmp_path / "gpu")
    assert logged == pytest.approx(learned(tmp_path / "cpu"), nan_ok=True)
    assert any(key.endswith("grad_norm") for key in logged)


@needs_gpu
@pytest.mark.usefixtures("acting_on_the_gpu")
@pytest.mark.parametrize(("policy", "task", "settings"), RUNS)
def test_a_real_gpu_agrees_with_the_cpu_within_rounding(tmp_path, policy, task, settings):
    for name, chosen in (("cpu", {"policy.fused": False}), ("gpu", CUDA)):
        serial_pipeline(tiny(policy, settings | chosen), env_fn=task, out_dir=tmp_path / name)
    assert learned(tmp_path / "gpu") == pytest.approx(
        learned(tmp_path / "cpu"), rel=0.01, abs=1e-3, nan_ok=True
    )


@needs_gpu
def test_a_real_gpus_generator_goes_on_after_a_resume(tmp_path):
    values, arguments = tiny("masac", CUDA), {"env_fn": Gliding}
    drawn = []
    arguments["stages"] = [lambda _: drawn.append(torch.rand((), device="cuda").item())]
    serial_pipeline(values, out_dir=tmp_path / "whole", **arguments)
    serial_pipeline(values, max_env_step=32, out_dir=tmp_path / "halves", **arguments)
    Trainer.resume(tmp_path / "halves", 64, **arguments).run()
    assert drawn[:2] == drawn[2:] and drawn[0] != drawn[1]


@needs_gpu
@pytest.mark.parametrize("policy", BUILT_IN)
def test_training_on_a_real_gpu(tmp_path, policy):
    values = tiny(policy, CUDA | {"reward_model.type": "icm"})
    serial_pipeline(values, env_fn=task_for(policy), out_dir=tmp_path)
    trained = Trainer.resume(tmp_path, 128, env_fn=task_for(policy)).run()
    assert next(trained.modules.parameters()).is_cuda
    assert same_weights(load_actor(tmp_path, "latest").network, trained.actor().network)


@pytest.mark.parametrize(
    ("policy", "settings"), [("mappo", {}), ("mat", {}), ("qmix", {"collector.overlap": True})]
)
def test_a_cpu_copy_acts_with_the_latest_weights(gpus, monkeypatch, tmp_path, policy, settings):
    def outputs(name):
        kept = []
        keep = [lambda ctx: kept.append(ctx.rollout.output[0].copy())]
        values = tiny(policy, CUDA | settings | {"max_env_step": 96})
        serial_pipeline(values, env_fn=tasks.Task, stages=keep, out_dir=tmp_path / name)
        return kept

    of_the_copy = outputs("copy")
    monkeypatch.setattr(backend, "_MOST_MULTIPLICATIONS_FOR_A_CPU_STEP", 0)
    np.testing.assert_allclose(of_the_copy, outputs("gpu"), atol=1e-4)


class Own(nn.Linear):
    pass


@pytest.mark.parametrize(
    ("settings", "arguments", "on_cpu"),
    [
        ({}, {}, True),
        ({"policy.model.encoder_hidden_size_list": [64, 20_000, 64]}, {}, False),
        ({}, {"env_fn": tasks.Pictures}, False),
        ({}, {"model": lambda spec: Own(3, 3)}, False),
    ],
)
def test_only_small_built_in_networks_act_on_the_cpu(gpus, capsys, tmp_path, settings, arguments, on_cpu):
    values = tiny("mappo", CUDA | settings | {"log.quiet": False})
    with Trainer(values, out_dir=tmp_path, **{"env_fn": tasks.Task} | arguments) as trainer:
        for name in ("learner", "evaluator", "checkpointer"):
            trainer.stages.remove(name)
        trainer.step()
        gpus.waits = 0
        trainer.step()
    assert gpus.waits <= 3 if on_cpu else gpus.waits >= 2 * 8  # for a rollout of 8 steps
    assert ("acting on the CPU" in capsys.readouterr().err) == on_cpu


def test_metrics_stay_on_the_gpu_until_all_are_read_at_once(gpus):
    meter = Meter()
    for value in torch.arange(4.0, device="cuda"):
        meter.add(a=value, b=value[None] * 2, c=1.0)
    meter.add(a=9)
    assert gpus.waits == 0
    assert (meter.take(), gpus.waits, meter.take()) == ({"a": 3, "b": 3, "c": 1}, 1, {})


def test_the_gpus_generator_is_seeded_saved_and_given_back(gpus, tmp_path):
    def draws(name, seed, *budgets):
        drawn = []
        arguments = {
            "env_fn": tasks.Task,
            "stages": [lambda _: drawn.append(torch.rand((), device="cuda").item())],
        }
        values = tiny("vdn", {"policy.device": "cuda:1", "policy.learn.learning_starts": 1000})
        serial_pipeline(values, seed, max_env_step=budgets[0], out_dir=tmp_path / name, **arguments)
        for budget in budgets[1:]:
            Trainer.resume(tmp_path / name, budget, **arguments).run()
        return drawn

    before = [generator.get_state() for generator in gpus.generators]
    whole = draws("whole", 1, 64)
    assert whole == torch.rand(2, generator=torch.Generator().manual_seed(1)).tolist()
    assert draws("resumed", 1, 32, 64) == whole != draws("other", 2, 64)
    assert all(map(torch.equal, before, (each.get_state() for each in gpus.generators))) and gpus.current == 0


def test_a_run_moves_between_a_chosen_gpu_and_a_computer_with_none(tmp_path):
    def resume_on(old, new, budget):
        path = tmp_path / "config.yaml"
        path.write_text(path.read_text().replace(f"device: {old}", f"device: {new}"))
        return Trainer.resume(tmp_path, budget, env_fn=tasks.Task).run()

    with PretendGPUs().installed():
        policy = serial_pipeline(
            tiny("qmix", {"policy.device": "cuda:1"}), env_fn=tasks.Task, out_dir=tmp_path
        )
        assert {str(weight.device) for weight in policy.modules.parameters()} == {"cuda:1"}
    assert same_weights(load_actor(tmp_path, "latest").network, policy.acting)
    assert resume_on("cuda:1", "cpu", 96).env_step == 96
    with PretendGPUs().installed():
        assert next(resume_on("cpu", "cuda", 128).modules.parameters()).is_cuda


@pytest.mark.parametrize("name", ["cuda:2", "mps", "gpu"])
def test_a_device_that_is_not_there_is_refused(gpus, tmp_path, name):
    with pytest.raises(ConfigError, match=f"'{name}', but PyTorch has only cpu, cuda, cuda:0, cuda:1 here"):
        Trainer(tiny("vdn", {"policy.device": name}), env_fn=tasks.Task, out_dir=tmp_path)


class OverFeatures(nn.Module):
    """Reads an observation as a sequence, with a GRU that cuDNN would run."""

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(nn.GRU(1, 3).parameters())

    def forward(self, rows):
        layers, dropout, training, both_ways, batch_first = 1, 0.0, True, False, True
        settings = (layers, dropout, training, both_ways, batch_first)
        first_state = rows.new_zeros(1, len(rows), 3)
        outputs, _ = torch.gru(rows[..., None], first_state, [*self.weights], True, *settings)
        return outputs[:, -1]


def test_hatrpo_goes_round_cudnn(gpus, monkeypatch, tmp_path):
    def train(name):
        model = nn.ModuleList([OverFeatures(), OverFeatures()])
        serial_pipeline(tiny("hatrpo", CUDA), model=model, env_fn=tasks.Task, out_dir=tmp_path / name)

    train("round")
    assert learned(tmp_path / "round")["accepted"] > 0 and torch.backends.cudnn.enabled
    monkeypatch.setattr(backend.Backend, "twice_differentiable", lambda _: contextlib.nullcontext())
    with pytest.raises(NotImplementedError, match="no second derivative"):
        train("through")
