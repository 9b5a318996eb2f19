"""Teams that read sets or talk: they learn, resume, export, and play at other sizes."""

import json
import runpy

import numpy as np
import pytest

from ding_marl import (
    ConfigError,
    Trainer,
    evaluate,
    export,
    load_actor,
    load_metrics,
    resume,
    serial_pipeline,
)
from ding_marl.registry import POLICY_REGISTRY
from tests.entity_tasks import Jobs, Network, Rows, Secrets
from tests.helpers import brief, planned, same_weights
from tests.tasks import Task

SLOW = pytest.mark.slow
SMALL = {"env.max_entities": 8, "policy.model.use_lstm": False}
TALK = {"policy.model.communication": "attention"}
SIZE_FREE = {"policy.entities.use": True, "policy.model.agent_id": False, "env.env_id": "mpe/simple_spread"}


def share(actor, env_fn, agents=2, **options):
    return evaluate(actor, env_fn, 150, **options).mean_return / (2 * agents)


def learned(folder, policy, env_fn, steps, settings):
    values = planned(policy, {"policy.eval.every_steps": 0, "env.n_evaluator_episode": 1} | settings)
    return serial_pipeline(values, env_fn=env_fn, max_env_step=steps, out_dir=folder).actor()


@pytest.mark.parametrize(
    "policy",
    ["mappo", *(pytest.param(each, marks=SLOW) for each in ("qmix", "masac", "happo", "coma", "pqn"))],
)
def test_the_best_job_is_taken_also_by_a_larger_team_with_longer_lists(tmp_path, policy):
    actor = learned(tmp_path, policy, Jobs, 10_000 if policy in ("masac", "pqn") else 4000, SMALL)
    assert share(actor, Jobs) > 0.93
    if policy != "happo":
        larger = dict(agents=5, env_options={"max_entities": 12})
        assert share(actor, lambda: Jobs(5, 10, stack=False), **larger) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["mappo", ("vdn")])
def test_an_edge_is_followed_also_in_larger_graphs(tmp_path, policy):
    actor = learned(tmp_path, policy, Network, 4000, SMALL)
    assert share(actor, Network) > 0.95
    assert share(actor, lambda: Network(20), env_options={"max_entities": 20}) > 0.85


@pytest.mark.parametrize(
    "policy", ["qmix", "mappo", *(pytest.param(each, marks=SLOW) for each in ("ippo", "pqn"))]
)
def test_a_secret_is_named_only_with_messages(tmp_path, policy):
    settings = {"policy.model.use_lstm": False}
    assert share(learned(tmp_path / "talk", policy, Secrets, 5000, settings | TALK), Secrets) > 0.97
    assert (
        share(learned(tmp_path / "mute", policy, Secrets, 5000, settings), Secrets) < 0.42
    )  # chance is 1 / 3


def quick_only(names, quick):
    return [name if name in quick else pytest.param(name, marks=SLOW) for name in names]


@pytest.mark.parametrize(
    "policy", quick_only(sorted({*POLICY_REGISTRY.names()} - {"bc"}), ("qmix", "hatrpo", "masac"))
)
def test_every_policy_reads_sets_and_resumes_exactly(tmp_path, policy):
    settings = {"env.env_id": "smax/3m", "policy.entities.use": True}
    if "discrete" not in POLICY_REGISTRY.get(policy).action_kinds:
        settings |= {"env.env_id": "mpe/simple_tag", "env.kwargs.continuous_actions": True}
    values = brief(policy, settings | ({"policy.mixer.type": "attention"} if policy == "qmix" else {}))
    whole = serial_pipeline(values, max_env_step=256, out_dir=tmp_path / "whole")
    half = serial_pipeline(values, max_env_step=128, out_dir=tmp_path / "halves")
    moved = [
        not (before == after).all()
        for (name, before), after in zip(half.modules.named_parameters(), whole.modules.parameters())
        if "attention.layers.0" in name and before.requires_grad
    ]
    assert moved and all(moved)
    assert same_weights(resume(tmp_path / "halves", 256).modules, whole.modules)


def test_an_update_with_sets_is_played_from_a_tape_with_the_same_result(tmp_path, monkeypatch):
    values = brief("qmix", SIZE_FREE | TALK | {"policy.mixer.type": "attention", "env.kwargs.max_cycles": 4})
    taped = serial_pipeline(values, max_env_step=512, out_dir=tmp_path / "taped")
    assert all(tape.plays for tape, _ in taped._tapes.values())
    monkeypatch.setattr(type(taped.backend), "taped", lambda self, function, *_: function)
    assert same_weights(
        serial_pipeline(values, max_env_step=512, out_dir=tmp_path / "plain").modules, taped.modules
    )


@pytest.mark.parametrize(
    ("env_fn", "larger", "settings"),
    [
        (Jobs, lambda: Jobs(4, 7), TALK),
        pytest.param(Network, lambda: Network(8), {}, marks=SLOW),
        pytest.param(Rows, lambda: Rows(9), {"env.entities.rows.present": 0}, marks=SLOW),
    ],
)
def test_the_export_of_a_reseated_team_acts_as_it_does(tmp_path, env_fn, larger, settings):
    room = {} if env_fn is Rows else {"env.max_entities": 8}
    values = brief("qmix", settings | room | {"policy.model.agent_id": False})
    serial_pipeline(values, env_fn=env_fn, max_env_step=128, out_dir=tmp_path / "run")
    ours, env = load_actor(tmp_path / "run", env_fn=larger), larger()
    assert export(ours, tmp_path / "team.onnx").difference < 1e-4
    theirs = runpy.run_path(str(tmp_path / "team.py"))["Actor"]()
    for seed in range(20):
        seen = env.reset(seed)[0]
        assert theirs.act(seen) == ours.act(seen) and list(ours.act(seen)) == env.possible_agents
        theirs.act(seen)


class Crowd(Task):
    def __init__(self, agents=2, cues=3):
        super().__init__()
        self.possible_agents, self.cues = [f"agent_{i}" for i in range(agents)], cues


def test_a_flat_shared_actor_with_no_id_plays_and_trains_on_at_any_size(tmp_path, capsys):
    values = brief("mappo", {"policy.model.agent_id": False, "policy.learn.learning_rate": 5e-3})
    before = serial_pipeline(values, env_fn=Crowd, max_env_step=1500, out_dir=tmp_path / "two")
    assert evaluate(before.actor(), lambda: Crowd(7), 10).returns == [21] * 10
    assert evaluate(before.actor(), lambda: Crowd(1), 10).returns == [3] * 10
    again = values | {"init_from": str(tmp_path / "two")}
    with Trainer(again, env_fn=lambda: Crowd(7), out_dir=tmp_path / "seven") as trainer:
        assert same_weights(trainer.policy.acting, before.acting)
    assert "start afresh: critic" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("policy", "settings", "env_fn", "words"),
    [
        ("mappo", {}, lambda: Crowd(3), "agent_2.*policy.model.agent_id=false"),
        ("happo", {"policy.model.agent_id": False}, lambda: Crowd(3), "policy.share_params=true"),
        ("mat", {"policy.model.agent_id": False}, lambda: Crowd(3), "MAT's weights depend"),
        ("vdn", {"policy.model.agent_id": False}, lambda: Crowd(3, 4), r"Box\(3\).*Box\(4\).*env.entities"),
    ],
)
def test_a_refusal_says_what_to_train_with(tmp_path, policy, settings, env_fn, words):
    values, run = brief(policy, settings), tmp_path / "run"
    serial_pipeline(values, env_fn=Crowd, max_env_step=64, out_dir=run)
    for attempt in (
        lambda: load_actor(run, env_fn=env_fn),
        lambda: evaluate(load_actor(run), env_fn),
        lambda: Trainer(values | {"init_from": str(run)}, env_fn=env_fn, out_dir=tmp_path / "again"),
    ):
        with pytest.raises(ConfigError, match=words):
            attempt()


def test_sets_must_keep_their_meaning(tmp_path):
    values = brief("vdn", {"env.entities.rows.present": 0})
    actor = serial_pipeline(values, env_fn=Rows, max_env_step=64, out_dir=tmp_path).actor()
    with pytest.raises(ConfigError, match="saw rows 4x5 and 0 other.*sees rows 4x5 and 5 other"):
        evaluate(actor, lambda: Rows(5), env_options={"entities": {"rows": {"start": 5}}})
    with pytest.raises(ConfigError, match="Declare them here too"):
        evaluate(actor, lambda: Rows(5), env_options={"entities": {}})


@pytest.mark.parametrize(
    ("policy", "settings"), [("qmix", {"policy.mixer.type": "attention"}), ("mappo", {})]
)
def test_no_weight_of_a_critic_or_a_mixer_depends_on_the_team(tmp_path, capsys, policy, settings):
    values = brief(policy, SIZE_FREE | settings)
    before = serial_pipeline(values, max_env_step=128, out_dir=tmp_path / "three")
    larger = brief(policy, SIZE_FREE | settings | {"env.kwargs.N": 5, "init_from": str(tmp_path / "three")})
    with Trainer(larger, out_dir=tmp_path / "five") as trainer:
        kept = [name for name in before.modules if name != "rewards"]
        assert all(same_weights(trainer.policy.modules[name], before.modules[name]) for name in kept)
        trainer.step()
        assert trainer.step().train_iter
    assert "afresh" not in capsys.readouterr().err


def test_a_run_is_scored_on_a_larger_team_as_eval_scores_it(cli, tmp_path):
    serial_pipeline(brief("vdn", SIZE_FREE | {"env.eval_kwargs.N": 6}), max_env_step=128, out_dir="run")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    result = json.loads(cli("eval", "run", "--json", "--episodes", 2, "--seed", summary["eval_seed"]).out)
    assert len(result["agent_returns"]) == 6
    np.testing.assert_allclose(result["returns"], load_metrics("run")[-1]["eval/returns"], rtol=1e-4)
    assert len(json.loads(cli("eval", "run", "--json", "env.kwargs.N=1").out)["agent_returns"]) == 1


@SLOW
def test_the_command_line_exports_for_another_team(cli):
    serial_pipeline(brief("vdn", SIZE_FREE), max_env_step=128, out_dir="run")
    assert cli("export", "run", "team.onnx", "env.kwargs.N=5").status == 0
    actor = runpy.run_path("team.py")["Actor"]()
    assert len(actor.act({f"agent_{k}": np.zeros(30) for k in range(5)})) == 5
