"""Workers' rollouts, side by side. No Ray is started here."""

from types import SimpleNamespace

import numpy as np
import pytest
from ray_tasks import Tagged, check_transitions, tags_and_steps

from ding_marl.distributed.joining import join_played
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.exploration import Exploration
from ding_marl.middleware import Context, Stages
from ding_marl.middleware.collector import hand_over
from ding_marl.middleware.learner import Learner
from ding_marl.middleware.rollouts import Quota, Rollouts, played_as_state, played_from_state
from ding_marl.policy.acting import NetworkPlayer
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.runs.checkpoint import read_checkpoint, write_checkpoint
from ding_marl.training.config import load_config
from tests.helpers import brief, tensors


class Team:
    def __init__(self, name, settings=None):
        self.config = config = load_config(brief(name, settings))
        self.source, self.seed = EnvSource(config.env, Tagged), np.random.SeedSequence(0)
        self.policy = POLICY_REGISTRY.get(name)(self.source.spec, config.policy, config.env, None, self.seed)

    def worker(self, quota, seed, exploration=None):
        player = NetworkPlayer(self.policy.acting, quota.copies, exploration or self.policy.exploration, seed)
        return Rollouts(player, Runner(self.source.make(quota.copies), self.config.env), quota)

    def learner(self):
        return Learner(SimpleNamespace(policy=self.policy, stages=Stages(), seed_for=lambda _: self.seed))


@pytest.mark.parametrize("quotas", [[(3, 12, None), (2, 12, None), (1, 12, None)], [(2, 9, 7), (3, 9, 1)]])
def test_final_observations_and_episodes_follow_the_joined_order(quotas):
    team = Team("mappo")
    parts = [team.worker(Quota(*quota), seed).play(0) for seed, quota in enumerate(quotas)]
    rollout, episodes = join_played(parts)
    check_transitions(rollout)
    assert rollout.steps.valid.sum() == sum(part.rollout.steps.valid.sum() for part in parts)
    tags, steps = tags_and_steps(rollout.final)
    assert len(set(steps)) > 2 and (steps == 3 + tags % 5).all() and (steps == episodes.lengths).all()
    for (t, column), length, earned in zip(
        np.argwhere(rollout.steps.done), steps.astype(int), episodes.returns
    ):
        assert rollout.steps.team_reward[t + 1 - length : t + 1, column].sum() == earned


def test_a_rollout_in_which_only_one_worker_ends_an_episode_or_none_does():
    team = Team("mappo")
    early, late = team.worker(Quota(2, 2, None), 0), team.worker(Quota(4, 2, None), 1)
    assert join_played([early.play(0), late.play(0)])[1] is None
    rollout, episodes = join_played([team.worker(Quota(2, 2, None), 2).play(0), late.play(0)])
    check_transitions(rollout)
    assert len(episodes.returns) == rollout.steps.done[:, 2:].sum() > 0


@pytest.mark.parametrize("name", ["happo", "ippo", "qmix"])
def test_unequal_whole_episodes_are_learned_from(name):
    team = Team(name, {"policy.model.use_lstm": True})
    workers = [team.worker(Quota(2, 9, 6), 0), team.worker(Quota(2, 9, 1), 1)]
    learner, ctx = team.learner(), Context(team.policy)
    for _ in range(3):
        hand_over(join_played([worker.play(ctx.env_step) for worker in workers]), ctx)
        learner(ctx)
    assert ctx.episode == 21 and ctx.train_iter > 0 and np.isfinite(list(ctx.metrics.values())).all()
    assert name != "qmix" or len(learner.replay) == 21


def test_the_replay_never_joins_an_episode_to_that_of_a_replacement():
    team = Team("qmix", {"policy.learn.learning_starts": 10**6, "policy.collect.unroll_len": 4})
    quota, learner, ctx = Quota(2, 3, None), team.learner(), Context(team.policy)
    workers = [team.worker(quota, 0), team.worker(quota, 1)]
    for iteration in range(20):
        if iteration % 3 == 2:
            workers[iteration % 2] = team.worker(quota, 2 + iteration)
        hand_over(join_played([worker.play(ctx.env_step) for worker in workers]), ctx)
        learner(ctx)
    check_transitions(learner.replay.sample(2000, 0))


def test_a_replacement_does_not_inherit_the_critics_memory():
    team, quota, values = Team("mappo", {"policy.model.use_lstm": True}), Quota(2, 2, None), []
    for earlier in (0, 1):
        kept, critic = team.worker(quota, 5), team.policy.critic
        for other in (team.worker(quota, earlier), team.worker(quota, 9)):
            rollout = tensors(join_played([kept.play(0), other.play(0)]).rollout)
            estimate = critic.estimate(rollout, rollout.observed.obs, lambda obs: obs)
            critic.keep_state(estimate, None)
        values.append(estimate)
    assert values[0].before[0, :2].any() and values[0].output.equal(values[1].output)


def test_a_share_of_the_copies_follows_the_whole_runs_schedule():
    class Watching(Exploration):
        seen = []

        def perturb(self, scores, rng, env_step):
            self.seen.append(env_step)
            return scores

    Team("qmix").worker(Quota(2, 3, None), 0, Watching()).play(1000, pace=8 / 2)
    assert Watching.seen == [1000, 1008, 1016]


@pytest.mark.parametrize("length", [2, 9])
def test_a_rollout_survives_a_checkpoint(length, tmp_path):
    worker = Team("qmix").worker(Quota(3, length, None), 0)
    played = worker.play(0)
    write_checkpoint(tmp_path / "file", played_as_state(played))
    back = played_from_state(read_checkpoint(tmp_path / "file"), worker.storage)
    assert (back.rollout.final is None) == (length == 2)
    np.testing.assert_equal(back, played)
