"""`env_manager.max_restarts`."""

import os
import re

import numpy as np
import psutil
import pytest

from ding_marl import ConfigError, resume, serial_pipeline
from ding_marl.data import tree
from ding_marl.distributed.joining import join_played
from ding_marl.errors import EnvError
from ding_marl.middleware.rollouts import Played, played_as_state, played_from_state
from ding_marl.training.schema import Config
from tests.envs import heavy, toys
from tests.envs.harness import Run, config, same, train, weights
from tests.envs.test_env_workers import is_gone, no_worker_is_left, wait_until, workers  # noqa: F401
from tests.helpers import tensors

PATIENT = {"env_manager.max_restarts": 1000}


def check_steps(rollout, length=4):
    """Every stored step of `Fragile` leads to the next moment of its own episode. Gives where it was cut."""
    steps, before, after = rollout.steps, tree.index(rollout.observed, slice(-1)), rollout.next_observed()
    seen, led_to = (each.obs[0][0][..., 0, :][steps.valid] for each in (before, after))
    assert np.array_equal(led_to, seen + np.float32([0, 1]))
    assert np.array_equal(seen[:, 1], before.clock[steps.valid])
    assert (steps.reward[steps.valid][:, 0] == 1).all() and steps.team_reward[steps.valid].all()
    cut = steps.done & (after.clock < length)
    assert steps.truncated[cut].all() and not steps.terminated[cut].any() and after.alive[cut].all()
    going_on = (steps.valid & ~steps.done)[:-1]
    assert (
        steps.valid[1:][going_on].all()
        and not rollout.observed.clock[1:-1][steps.done[:-1] & steps.valid[1:]].any()
    )
    return cut


@pytest.mark.parametrize("policy", ["mappo", "qmix"])
@pytest.mark.parametrize("at", [0, 1, 3])
def test_a_crash_cuts_its_episode_where_it_was_last_seen(tmp_path, capsys, policy, at):
    """Case S4."""
    lengths = []
    run = train(
        tmp_path,
        lambda: heavy.Fragile(at=at, terminates=True),
        policy,
        steps=7,
        iterations=4,
        copies=4,
        keys=PATIENT,
        stages=[lambda ctx: lengths.extend(ctx.episodes.lengths)],
        info_keys=["t"],
        n_evaluator_episode=8,
        evaluator_env_num=3,
    )
    cuts = sum(check_steps(rollout).sum() for rollout in run.rollouts)
    assert (cuts > 0) == (at > 1) and all(rollout.steps.valid.all() for rollout in run.rollouts)
    assert all(same(each.steps.info["t"], each.observed.clock[:-1] + 1) for each in run.rollouts)
    assert set(lengths) == {4} and run.last_row["eval/returns"] == [12] * 8
    logged = re.findall(r"on seed (\d+) .*\nThe episode's seed was (\d+)", capsys.readouterr().err)
    assert len(logged) > cuts and all(ours == theirs for ours, theirs in logged)


def test_whole_episodes_are_still_whole(tmp_path):
    keys = PATIENT | {"policy.collect": dict(n_sample=None, n_episode=12)}
    rollout = train(tmp_path, lambda: heavy.Fragile(at=3), copies=3, keys=keys).rollouts[0]
    assert 0 < check_steps(rollout).sum() == rollout.steps.done.sum() - 12


def test_a_crash_leaves_every_memory_true(tmp_path):
    """With the weights held still, stored memories and outputs follow from the stored observations."""
    still = {"policy.obs_norm": False, "policy.learn.learning_rate": 1e-30}
    run = train(tmp_path, heavy.Fragile, steps=12, copies=4, keys=PATIENT | still)
    batch, acting = tensors(run.rollouts[0]), run.policy.acting
    assert check_steps(run.rollouts[0]).any() and batch.memory.any()
    for t in range(12):
        seen = tree.index(batch.observed, t)
        outputs, memory = acting(seen.obs, seen.acts, batch.memory[t])
        memory = memory * ~batch.steps.done[t, :, None, None]
        assert outputs[0].allclose(batch.output[0][t], atol=1e-5)
        assert memory.allclose(batch.memory[t + 1], atol=1e-5)


def test_a_team_among_others_is_cut_too(tmp_path):
    run = train(tmp_path, heavy.Fragile, steps=12, copies=4, keys=PATIENT, team=["a"])
    assert check_steps(run.rollouts[0]).any()


@pytest.mark.slow
def test_workers_cut_as_one_process_does(tmp_path):
    local, remote = (
        train(tmp_path, heavy.Fragile, steps=9, copies=3, keys=keys)
        for keys in (PATIENT, workers(1, max_restarts=1000))
    )
    assert check_steps(local.rollouts[0]).any()
    assert same(local.rollouts, remote.rollouts) and same(weights(local.policy), weights(remote.policy))


@pytest.mark.parametrize("at", [0, 3])
@pytest.mark.slow
def test_a_worker_that_dies_has_all_its_copies_cut(tmp_path, capsys, at):
    run = train(
        tmp_path, lambda: heavy.Fragile("die", 7, at), steps=16, copies=4, keys=workers(1, max_restarts=50)
    )
    check_steps(run.rollouts[0])
    seeds = re.findall(r"exited with status 9.*\n.*seed was (\d+)", capsys.readouterr().err)
    assert seeds and all(int(seed) % 7 == 0 for seed in seeds) and run.rollouts[0].steps.valid.all()


@pytest.mark.skipif(not hasattr(os, "killpg"), reason="needs process groups")
def test_a_simulator_that_kills_its_process_is_learned_and_leaves_nothing(tmp_path, capsys):
    """Case S4."""
    (helpers := tmp_path / "helpers").mkdir()
    keys = workers(1, max_restarts=50) | {"policy.learn": dict(epoch_per_collect=5, learning_rate=0.003)}
    run = train(
        tmp_path,
        heavy.cue_game,
        steps=48,
        iterations=20,
        copies=2,
        keys=keys,
        kwargs=dict(folder=str(helpers), every=211),
        n_evaluator_episode=16,
    )
    assert run.last_row["eval/returns"] == [6] * 16 and "restart 2 of 50" in capsys.readouterr().err
    pids = [int(file.name) for file in helpers.iterdir()]
    wait_until(lambda: all(not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)) for pid in pids))


def test_a_run_that_died_resumes_once_restarts_are_allowed(tmp_path):
    """Case S4."""
    out = tmp_path / "run"
    with pytest.raises(EnvError, match=r"on seed (\d+) .*\nThe episode's seed was \1\. .*max_restarts"):
        serial_pipeline(config(steps=12, copies=3), env_fn=heavy.Fragile, out_dir=out)
    text = (out / "config.yaml").read_text()
    (out / "config.yaml").write_text(text.replace("max_restarts: 0", "max_restarts: 1"))
    with pytest.raises(EnvError, match="(?s)seed was.*All 1 restarts are used"):
        resume(out, env_fn=heavy.Fragile)
    (out / "config.yaml").write_text(text.replace("max_restarts: 0", "max_restarts: 99"))
    assert Run(resume(out, env_fn=heavy.Fragile), []).last_row["env_step"] == 36
    assert Config.is_marked("env_manager.max_restarts", "incidental")


def test_a_rebuilt_copy_keeps_its_number(tmp_path):
    ports = []
    train(
        tmp_path,
        lambda port: ports.append(port) or heavy.Fragile(),
        steps=20,
        copies=2,
        keys=PATIENT,
        copy_arg="port",
    )
    assert ports[:4] == [0, 0, 1, 2] and {1, 2} <= set(ports[4:]) <= {0, 1, 2}


def test_a_copy_that_cannot_be_rebuilt_ends_the_run(tmp_path):
    licences = [1, 2, 3]
    with pytest.raises(EnvError, match="could not be rebuilt.*IndexError"):
        train(tmp_path, lambda: licences.pop() and heavy.Fragile(every=1), keys=PATIENT)


def test_restarts_hide_no_mistake(tmp_path):
    with pytest.raises(EnvError, match="reward is 'much'"):
        train(tmp_path, lambda: toys.Scripted(reward=lambda env, agent: "much"), keys=PATIENT)
    with pytest.raises(ConfigError, match="'max_restarts' is set but unused"):
        train(tmp_path, toys.Counters, keys=PATIENT)


def test_rollouts_whose_only_ends_are_cuts_are_joined_and_saved(tmp_path):
    rollout = train(tmp_path, lambda: heavy.Fragile(every=2, length=99), copies=4, keys=PATIENT).rollouts[0]
    joined = join_played([Played(rollout, None)] * 2)
    assert joined.episodes is None and check_steps(joined.rollout, 99).any()
    assert same(played_from_state(played_as_state(joined), rollout).rollout, joined.rollout)
