"""Recordings, and learning from a teacher."""

import json
import math

import numpy as np
import pytest
import torch

from ding_marl import (
    ConfigError,
    RunError,
    Trainer,
    evaluate,
    load_actor,
    load_metrics,
    report,
    resume,
    serial_pipeline,
)
from ding_marl.data import tree
from ding_marl.middleware import Collector, Learner
from ding_marl.middleware.demonstrations import played_back
from ding_marl.policy.parts.imitation import _judge
from ding_marl.registry import POLICY_REGISTRY
from tests import tasks
from tests.helpers import ROOT, brief, planned, same_weights

SLOW = pytest.mark.slow
LOCKS, LOCKSMITH = (f"{ROOT / 'docs' / 'examples' / 'teacher.py'}:{name}" for name in ("Locks", "Locksmith"))
HERE = "tests.few_steps.test_teacher"


class Reader:
    """Names the cue, from the environment itself."""

    def __init__(self, env):
        self.env = env

    def reset(self):
        pass

    def act(self, observations):
        return {agent: self.env.cue[agent] for agent in observations}


class Stubborn(Reader):
    def act(self, observations):
        masked = {agent: int(seen["action_mask"].argmin()) for agent, seen in observations.items()}
        return masked if self.env.t == 2 else super().act(observations)


class Shaky(tasks.Task):
    """Crashes in some episodes."""

    def step(self, actions):
        if self.t == 1 and self.rng.random() < 0.1:
            raise RuntimeError("a crash")
        return super().step(actions)


def test_the_loss_of_a_choice_and_of_a_continuous_value():
    output = torch.tensor([[0.0, math.log(3), 9.0, 0.5, 0.0]])  # three scores, a mean and a log deviation
    mask = torch.tensor([[True, True, False]])
    loss, agrees = _judge(output, mask, torch.tensor([[1.0, 0.1]]), (3,), 1.0)
    choice = -(0.95 * math.log(0.75) + 0.05 * math.log(0.25))
    assert loss.item() == pytest.approx(choice + 0.16 / 0.08 + 0.2 / 2) and agrees.item() == 0
    assert _judge(output, mask, torch.tensor([[1.0, 0.4]]), (3,), 1.0)[1].item() == 1


@pytest.mark.parametrize(
    "env",
    [
        *(
            f"tests.tasks:{name}"
            for name in ("Nested", "Mortal", "Ragged", "Steering", "Branches", "Pictures", "Nim")
        ),
        "smax/3m",
        "mpe/simple_speaker_listener",
    ],
)
def test_a_recording_is_read_back_as_the_collector_would_have_stored_it(tmp_path, monkeypatch, env):
    """The same greedy team plays the same episode live."""
    values = brief(
        "mappo",
        {
            "env.env_id": env,
            "env.collector_env_num": 1,
            "policy.collect.n_sample": None,
            "policy.collect.n_episode": 1,
        },
    )
    with Trainer(values, out_dir=tmp_path / "run") as run:
        policy, rollouts = run.policy, run.stages["collector"].rollouts
        rollouts.player.exploration, seeds = policy.actor()._greedy, []
        monkeypatch.setattr(
            rollouts._runner,
            "reset",
            lambda *given, reset=rollouts._runner.reset: (seeds.append(given[1]), reset(*given)),
        )
        live = rollouts.play(0)
        monkeypatch.setattr("ding_marl.envs.episodes.episode_seeds", lambda *_: seeds[0])
        evaluate(policy.actor(), env, 1, record=tmp_path / "data")
        playback, (read,) = played_back(tmp_path / "data", policy)
    assert not playback.lacks

    def what_counts(played):
        steps, observed = played.rollout.steps, tree.index(played.rollout.observed, slice(-1))
        acting = [observed.acts[..., group.span] for group in policy.spec.groups]
        actions = [
            each[acts].clip(-1 if each.dtype.kind == "f" else 0, 1 if each.dtype.kind == "f" else 99)
            for each, acts in zip(steps.action, acting)
        ]
        masks = [tree.index(mask, acts) for mask, acts in zip(observed.mask, acting)]
        final = played.rollout.final if steps.truncated.any() else None
        return observed._replace(mask=masks), steps._replace(action=actions), final, played.episodes.returns

    for found, wanted in zip(*map(tree.arrays, map(what_counts, (read, live))), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def log(folder, change=lambda lines: lines):
    """Three episodes as a user would write them, with no rewards. `change` edits the lines of the second."""
    folder.mkdir()
    (folder / "recording.json").write_text('{"format": 1}')
    for episode in range(3):
        cues = [{"a": (episode + t) % 3, "b": (episode + 2 * t) % 3} for t in range(3)]
        steps = [
            {"observations": {k: np.eye(3)[v].tolist() for k, v in cue.items()}, "actions": cue}
            for cue in cues
        ]
        lines = [*map(json.dumps, steps), '{"end": "terminated"}']
        (folder / f"day {episode}.jsonl").write_text("\n".join(change(lines) if episode == 1 else lines))
    return {"teacher.data": str(folder), "teacher.updates": 60}


def test_a_users_own_logs_are_cloned_with_no_training_steps(tmp_path):
    settings = log(tmp_path / "logs")
    for path in (tmp_path / "logs").iterdir():  # as Windows saves them
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n\r\n")
    policy = serial_pipeline(planned("bc", settings), env_fn=tasks.Task, out_dir=tmp_path / "run")
    assert policy.env_step == 0 and evaluate(load_actor(tmp_path / "run"), tasks.Task, 10).mean_return == 6
    assert load_metrics(tmp_path / "run")[-1]["eval/mean_return"] == 6
    assert "teacher" not in json.loads((tmp_path / "run" / "summary.json").read_text())


def edit(step, old, new):
    return lambda lines: [line.replace(old, new, 1) if t == step else line for t, line in enumerate(lines)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda lines: [*lines[:2], lines[2][:30]], "Step 2 .*day 1.* not whole JSON"),
        (lambda lines: lines[:2], 'Step 2 .*day 1.* stops before a line with "end"'),
        (lambda lines: [], "Step 0 .*day 1.* stops before"),
        (lambda lines: lines * 2, "Step 3 .*day 1.* belongs on the last line"),
        (edit(1, "[", "[0, "), r"Step 1 .*day 1.* agent 'a'.* shape \(4,\), but its space has \(3,\)"),
        (edit(1, "0.0", "NaN"), "Step 1 .*day 1.* not finite"),
        (edit(2, '"a": 0', '"a": 3'), "Step 2 .*day 1.* action is 3, outside its space"),
        (edit(0, '"b"', '"c"'), "Step 0 .*day 1.* names the agent 'c'"),
        (edit(0, '"actions"', '"action"'), "Step 0 .*day 1.* Did you mean 'actions'"),
        (edit(0, "{", '{"action_masks": {"a": [1, 0, 1]}, '), "Step 0 .*day 1.* action 1 is not legal"),
        (edit(0, "{", '{"rewards": {"a": "1"}, '), "Step 0 .*day 1.* reward of agent 'a' is '1'"),
    ],
)
def test_a_bad_recording_is_refused_by_episode_and_step(tmp_path, change, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(
            brief("bc", log(tmp_path / "logs", change)), env_fn=tasks.Task, out_dir=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


def test_recording_and_its_refusals_on_the_command_line(cli):
    record = (
        "record",
        "--actor",
        f"{HERE}:Reader",
        "--env",
        "tests.tasks:Task",
        "--episodes",
        2,
        "--out",
        "data",
    )
    assert "2 episodes of 6 steps" in cli(*record).out
    assert "is in use" in cli(*record).err
    wider = cli("train", "--env", "tests.tasks:Branches", "--policy", "bc", "teacher.data=data")
    assert wider.status == 2 and "agent 'a' has the actions Discrete(3)" in wider.err
    assert "only imitates" in cli("train", "--env", "tests.tasks:Task", "--policy", "bc").err
    stubborn = cli("record", "--actor", f"{HERE}:Stubborn", "--env", "tests.tasks:Nested", "--out", "other")
    assert stubborn.status == 1 and "At step 2 of episode 0" in stubborn.err


def test_a_teachers_illegal_action_is_refused(tmp_path):
    with pytest.raises(RunError, match=r"At step 2 of the episode with seed \d+, the teacher gave agent 'a'"):
        values = brief("mappo", {"teacher.actor": f"{HERE}:Stubborn"})
        serial_pipeline(values, env_fn=tasks.Nested, max_env_step=640, out_dir=tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"env.env_id": "tests.tasks:Task", "env.team": ["b"]},
        {"env.env_id": f"{HERE}:Shaky", "env_manager.max_restarts": 99},
        {
            "env.env_id": f"{HERE}:Shaky",
            "env_manager": {"type": "subprocess", "worker_num": 2, "max_restarts": 99},
        },
    ],
)
def test_the_teacher_leads_then_advises_on_the_teams_own_steps_then_leaves(tmp_path, settings):
    teacher = {
        "actor": f"{HERE}:Reader",
        "lead_steps": 64,
        "fade_steps": 192,
        "updates": 3,
        "learning_rate": 1e-9,
    }
    with Trainer(brief("mappo", settings | {"teacher": teacher}), out_dir=tmp_path) as run:
        run.stages.replace("collector", Collector(run))
        for iteration in range(4):
            rollout = run.step().rollout
            cues = rollout.observed.obs[0][0][:-1].argmax(-1)[..., None]
            obeyed = rollout.steps.action[0] == cues
            assert obeyed.all() == (iteration == 0)
            assert rollout.advice is None if iteration == 3 else (rollout.advice[0] == cues).all()
        assert run.stages["teacher"].summary()["teacher"]["mean_return"] == 3 * run.policy.spec.agent_num


def test_actors_wait_for_the_imitation_which_ends_once_the_team_has_caught_up(tmp_path):
    def last_imitation(name, enough):
        teacher = {"actor": f"{HERE}:Reader", "fade_steps": 2000, "updates": 1000, "enough": enough}
        values = planned("mappo", {"env.env_id": "tests.tasks:Task", "teacher": teacher})
        serial_pipeline(values, max_env_step=2400, out_dir=tmp_path / name)
        rows = load_metrics(tmp_path / name)
        imitated, improved = (
            [row["env_step"] for row in rows if key in row] for key in ("teacher/loss", "policy_loss")
        )
        assert max(imitated) <= min(improved)
        return max(imitated)

    assert last_imitation("soon", 0.8) < 1000
    assert last_imitation("never", 1.1) >= 2000


def test_a_recording_fills_the_replay_and_the_statistics_and_is_drawn_in_the_report(tmp_path):
    evaluate(Reader, tasks.Mortal, 5, record=tmp_path / "data")
    values, found = brief("qmix", {"teacher.data": str(tmp_path / "data"), "teacher.updates": 100}), []
    with Trainer(values, env_fn=tasks.Mortal, max_env_step=64, out_dir=tmp_path / "run") as run:
        run.stages.replace("learner", Learner(run))
        run.stages.insert_before("collector", lambda ctx: found.append(len(run.stages["learner"].replay)))
        assert evaluate(run.run().actor(), tasks.Mortal, 5).mean_return == 23
    assert found == [5] and run.policy.acting.normalizers[0].parts[0].count > 5 * 23 + 2 * 64
    report([tmp_path / "run"], tmp_path / "report.svg")
    assert "teacher" in (tmp_path / "report.svg").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["teacher"]["mean_return"] == 23


def test_a_pupil_learns_what_must_be_remembered(tmp_path):
    values = brief("bc", {"teacher.actor": f"{HERE}:Reader", "teacher.updates": 150})
    policy = serial_pipeline(values, env_fn=tasks.Memory, max_env_step=320, out_dir=tmp_path)
    assert evaluate(policy.actor(), tasks.Memory, 20).mean_return == 2


def strip(folder, key):
    for path in folder.glob("*.jsonl"):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        path.write_text("\n".join(json.dumps({k: v for k, v in line.items() if k != key}) for line in lines))


def test_in_a_log_of_turns_whoever_has_not_left_is_waiting(tmp_path):
    evaluate("random", tasks.Nim, 1, record=tmp_path / "data")
    strip(tmp_path / "data", "waiting")
    with Trainer(brief("iql"), env_fn=tasks.Nim, out_dir=tmp_path / "run") as run:
        (steps,) = (each.rollout.steps for each in played_back(tmp_path / "data", run.policy)[1])
    assert steps.terminated[-1, 0].all() and not steps.terminated[:-1].any()


@pytest.mark.parametrize(("key", "words"), [("action_masks", "action masks"), ("state", "lacks the state")])
def test_a_recording_that_would_give_wrong_targets_is_not_replayed(tmp_path, capsys, key, words):
    evaluate("random", "smax/3m", 12, record=tmp_path / "data")
    strip(tmp_path / "data", key)
    settings = {"env.env_id": "smax/3m", "teacher.data": str(tmp_path / "data"), "teacher.updates": 4}
    with Trainer(
        brief("qmix", settings | {"policy.learn.learning_starts": 999}), out_dir=tmp_path / "run"
    ) as run:
        assert run.step().episode >= len(run.stages["learner"].replay)
    assert words in capsys.readouterr().err


def test_recorded_episodes_are_not_those_that_are_scored(tmp_path):
    scored = evaluate("random", "mpe/simple_spread", 2, env_options={"eval_kwargs": {"N": 4}})
    options = {"eval_kwargs": {"N": 4}}
    recorded = evaluate("random", "mpe/simple_spread", 2, env_options=options, record=tmp_path)
    assert (len(scored.agent_returns), len(recorded.agent_returns)) == (4, 3)
    assert not {*recorded.returns} & {*evaluate("random", "mpe/simple_spread", 2).returns}


def test_the_teachers_score_is_not_that_of_its_short_episodes(tmp_path):
    class Uneven(tasks.Task):
        def reset(self, seed=None, options=None):
            self.length = (2, 60)[seed % 2]
            return super().reset(seed)

    teacher = {"actor": f"{HERE}:Reader", "lead_steps": 128, "fade_steps": 9999}
    with Trainer(brief("bc", {"teacher": teacher | {"updates": 1}}), env_fn=Uneven, out_dir=tmp_path) as run:
        summaries = [(run.step(), run.stages["teacher"].summary())[1] for _ in range(6)]
    score = summaries[-1]["teacher"]
    assert not summaries[1] and score["mean_return"] * score["episodes"] >= 4 * 120


def test_a_clone_that_is_resumed_is_scored_again_and_cannot_be_a_start(tmp_path):
    values = brief("bc", log(tmp_path / "logs") | {"teacher.updates": 200, "max_minutes": 9})
    serial_pipeline(values, env_fn=tasks.Task, max_train_iter=100, out_dir=tmp_path / "run")
    policy = resume(tmp_path / "run", env_fn=tasks.Task, max_train_iter=200)
    assert [row["train_iter"] for row in load_metrics(tmp_path / "run")] == [100, 200]
    assert same_weights(load_actor(tmp_path / "run").network, policy.acting)
    with pytest.raises(ConfigError, match=r"Use it as teacher\.actor"):
        serial_pipeline(
            brief("mappo", {"init_from": str(tmp_path / "run")}), env_fn=tasks.Task, out_dir=tmp_path / "next"
        )


PUPILS = [
    name
    for name in POLICY_REGISTRY.names()
    if name != "mat" and "ding_marl." in str(POLICY_REGISTRY.get(name))
]


@pytest.mark.parametrize(
    "policy", [each if each in ("qmix", "masac") else pytest.param(each, marks=SLOW) for each in PUPILS]
)
def test_every_policy_takes_a_run_and_its_recording_as_teachers_and_resumes_exactly(tmp_path, policy):
    kwargs = {"continuous_actions": "continuous" in POLICY_REGISTRY.get(policy).action_kinds}
    task = {"env.env_id": "mpe/simple_spread", "env.kwargs": kwargs}
    sampling = brief("mappo", task | {"policy.eval.actions": "sampled"})
    actor = serial_pipeline(sampling, max_env_step=64, out_dir=tmp_path / "teacher").actor()
    evaluate(actor, "mpe/simple_spread", 5, env_options={"kwargs": kwargs}, record=tmp_path / "data")
    teacher = {"actor": str(tmp_path / "teacher"), "data": str(tmp_path / "data"), "updates": 12}
    values = brief(policy, task | {"teacher": teacher | {"lead_steps": 64, "fade_steps": 320}})
    whole = serial_pipeline(values, max_env_step=384, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=192, out_dir=tmp_path / "halves")
    (tmp_path / "data").rename(tmp_path / "gone")
    assert same_weights(resume(tmp_path / "halves", 384).modules, whole.modules)


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, (600, 800)), ({"fade_steps": 400}, (300, 400)), ({"lead_steps": 900}, (900, 1200))],
)
def test_the_plan_lets_the_teacher_finish_leading_before_imitation_ends(tmp_path, given, expected):
    values = planned("mappo", {"env.env_id": LOCKS, "teacher": {"actor": LOCKSMITH} | given})
    with Trainer(values, max_env_step=4000, out_dir=tmp_path) as run:
        assert (run.config.teacher.lead_steps, run.config.teacher.fade_steps) == expected


@SLOW
@pytest.mark.parametrize("seed", [221, 222, 223])
@pytest.mark.parametrize("policy", ["mappo", "qmix", "masac"])
def test_a_task_that_chance_never_solves_is_learned_beyond_its_teacher(tmp_path, policy, seed):
    task, found = {"kwargs": {"continuous": policy == "masac"}}, {}
    for name, teacher in {"control": {}, "taught": {"teacher.actor": LOCKSMITH}}.items():
        values = planned(policy, {"env": task | {"env_id": LOCKS}} | teacher)
        serial_pipeline(values, seed, max_env_step=30_000, out_dir=tmp_path / name)
        found[name] = evaluate(load_actor(tmp_path / name), LOCKS, 300, env_options=task).mean_return
    solved_at = {
        name: min(
            (
                row["env_step"]
                for row in load_metrics(tmp_path / name)
                if row.get("eval/mean_return", 0) > 0.9
            ),
            default=float("inf"),
        )
        for name in found
    }
    print(policy, seed, found, solved_at)
    assert found["taught"] > 0.9 and solved_at["taught"] <= solved_at["control"]
    # The teacher scores 0.11. An untaught greedy team may happen to have some of the signs right.
    # QMIX can learn with no reward to avoid a termination, and here that is all it takes.
    assert found["control"] < 0.02 or policy == "qmix"
