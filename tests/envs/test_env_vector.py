"""Gymnasium's vector environments, and batched ones that cannot hold a copy still."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from ding_marl import ConfigError, evaluate
from ding_marl.errors import EnvError
from tests.envs import toys
from tests.envs.harness import command, same, train
from tests.envs.toys import box

MODES = pytest.mark.parametrize("mode", list(AutoresetMode), ids=lambda mode: mode.value)


class Walk(gymnasium.Env):
    """The seed decides an episode's length and how it ends. An illegal action raises."""

    observation_space, action_space = spaces.Dict(t=box(1), noise=box(1)), spaces.Discrete(3)

    def legal(self):
        return np.arange(3) != self.t % 3

    def show(self):
        seen = {"t": np.float32([self.t]), "noise": self.np_random.random(1, np.float32)}
        return seen, {"t": self.t} | ({} if hasattr(self, "action_masks") else {"action_mask": self.legal()})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, self.np_random.integers(2, 7)
        return self.show()

    def step(self, action):
        assert self.legal()[action] and self.t < self.length
        self.t += 1
        seen, info = self.show()
        over = self.t == self.length
        return seen, 1.0 + action, over and self.length % 2 == 0, over and self.length % 2 == 1, info


class MaskedWalk(Walk):
    action_masks = Walk.legal


def vector(num_envs, mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv, single=Walk):
    return kind([single] * num_envs, autoreset_mode=mode)


def experience(run):
    """Without the masks of final observations, which a copy that has restarted no longer shows."""
    return [each._replace(final=each.final._replace(mask=[])) for each in run.rollouts]


@MODES
@pytest.mark.parametrize(
    "kind, single, limit",
    [
        (SyncVectorEnv, Walk, None),
        (SyncVectorEnv, Walk, 3),
        (SyncVectorEnv, MaskedWalk, None),
        (AsyncVectorEnv, Walk, 3),
        (SyncVectorEnv, functools.partial(toys.Pair, 5), None),
    ],
    ids=["sync", "cut", "mask method", "async", "team"],
)
def test_a_vector_environment_gives_what_its_copies_give_alone(tmp_path, mode, kind, single, limit):
    options = dict(steps=12, copies=2, evaluator_env_num=2, n_evaluator_episode=5, time_limit=limit)
    alone = train(tmp_path, single, **options)
    together = train(tmp_path, lambda num_envs: vector(num_envs, mode, kind, single), **options)
    assert same(experience(together), experience(alone))
    for key in ("eval/returns", "train/info/t"):
        assert together.last_row[key] == alone.last_row[key]


@MODES
def test_copies_that_have_finished_run_on_unseen(mode):
    scored = evaluate("random", lambda num_envs: vector(num_envs, mode), 20)
    assert scored == evaluate("random", Walk, 20) and len(set(scored.lengths)) == 5


class Native(VectorEnv):
    """Copy i's episodes last i + 2 steps and pay 1 a step. Like many, it knows nothing of `reset_mask`."""

    single_observation_space, single_action_space = box(1), spaces.Discrete(2)

    def __init__(self, num_envs, mode=AutoresetMode.NEXT_STEP):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}
        self.lengths = np.arange(num_envs) + 2

    def reset(self, *, seed=None, options=None):
        self.t = np.zeros(self.num_envs, np.float32)
        return self.t[:, None] + 1, {}

    def step(self, actions):
        restarts = self.t == self.lengths
        self.t = np.where(restarts, 0, self.t + 1)
        over, infos = self.t == self.lengths, {}
        if self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP:
            infos, self.t = {"final_obs": self.t[:, None] + 1, "_final_obs": over}, np.where(over, 0, self.t)
        return self.t[:, None] + 1, np.where(restarts, 99.0, 1.0), np.zeros_like(over), over, infos


@pytest.mark.parametrize("policy", ["mappo", "qmix"])
def test_the_step_that_restarts_a_copy_is_no_decision(tmp_path, policy):
    run = train(tmp_path, Native, policy, steps=5, copies=2)
    assert run.seen.obs[0][0][:5, 0, 0].tolist() == [1, 2, 0, 1, 2] and run.final.obs[0][0].tolist() == [[3]]
    assert run.seen.acts[:5, 0].tolist() == run.steps.team_reward.tolist() == [1, 1, 0, 1, 1]
    assert run.rollouts[0].observed.obs[0][0][:5, 1, 0, 0].tolist() == [1, 2, 3, 0, 1]


def test_a_copy_that_restarts_itself_at_once_leaves_the_others_alone(tmp_path):
    run = train(tmp_path, lambda num_envs: Native(num_envs, AutoresetMode.SAME_STEP), steps=5, copies=2)
    assert run.rollouts[0].observed.obs[0][0][:5, :, 0, 0].T.tolist() == [[1, 2, 1, 2, 1], [1, 2, 3, 1, 2]]
    assert run.rollouts[0].final.obs[0][0].ravel().tolist() == [3, 4, 3] and run.steps.truncated[1].all()


def test_an_episode_that_cannot_be_cut_is_not_cut_in_silence(tmp_path):
    with pytest.raises(EnvError, match="cannot reset one copy"):
        train(tmp_path, Native, copies=3, time_limit=3, steps=12)


def test_a_factory_must_make_as_many_copies_as_it_is_asked_for(tmp_path):
    with pytest.raises(ConfigError, match="asked for 1 copies, and made 4"):
        train(tmp_path, lambda num_envs: vector(4))


def cart_poles(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, vectorization_mode="vector_entry_point")


def test_gymnasiums_own_batched_task_passes_the_check(capsys):
    # With less time, a pause on a busy computer leaves none for the seeds, which is a warning.
    status, out, _ = command(capsys, "check-env", f"{__name__}:cart_poles", "--seconds", 10)
    assert status == 0 and "Gymnasium vector" in out and "warning" not in out


def test_nonsense_in_a_copy_that_has_finished_is_ignored():
    class RunsOn(toys.Counters):
        def step(self, actions, active):
            super().step(actions, active)
            self.outcome.done[0] = True
            self.observed.obs[0][0][~active] = self.outcome.reward[~active] = np.nan

    assert evaluate("random", RunsOn, 2).lengths == [1, 3]
