"""Statistics that no single sample can ruin, and that follow a real change but not an ordinary one."""

import copy

import numpy as np
import pytest
import torch

from ding_marl import Trainer, resume, serial_pipeline
from ding_marl.policy.base import load_weights
from ding_marl.policy.parts.rewards import Rewards
from ding_marl.rl.normalizers import Standardizer
from ding_marl.rl.reward_range import RewardHistory, RewardRange
from tests import tasks
from tests.helpers import brief, same_weights

DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "flags": lambda rng, shape: 1.0 * (rng.random(shape) < 0.3),
}


def wild(rng):
    return float(rng.choice([-1, 1]) * 10 ** rng.uniform(0, 38))


def source(seed):
    """A generator, and a function that draws values of some kind, scale and offset."""
    rng = np.random.default_rng(seed)
    draw, scale = list(DRAWS.values())[seed % 3], 10 ** rng.uniform(-6, 6)
    offset = rng.choice([0, 100]) * scale
    return rng, lambda *shape: (offset + scale * draw(rng, shape)).astype(np.float32)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("earlier", [0, 1, 8])
def test_one_observation_pulls_no_more_than_one_30_deviations_away(seed, earlier):
    """10 times the usual distance from the median, which for flags that are on 30% of the time is 22."""
    rng, draw = source(seed)
    clean = Standardizer((3,))
    for _ in range(earlier):
        clean.update(torch.from_numpy(draw(128, 3)))
    hit, batch = copy.deepcopy(clean), torch.from_numpy(draw(128, 3))
    clean.update(batch)
    batch[rng.integers(128)] = wild(rng)
    hit.update(batch)
    assert ((hit.mean - clean.mean).abs() <= 30 * clean.variance.sqrt() / clean.count).all()
    assert ((hit.variance - clean.variance).abs() <= 30**2 * clean.variance / clean.count).all()


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("earlier", [0, 1, 8])
def test_one_reward_counts_as_10_ranges_away_at_most(seed, earlier):
    rng, draw = source(seed)
    seen, rollouts = RewardRange(), draw(earlier + 1, 128, 2)
    low, high = float(rollouts.min()), float(rollouts.max())
    rollouts[rng.integers(earlier + 1), rng.integers(128)] = wild(rng)
    for rollout in rollouts:
        seen.update(rollout)
    floor, ceiling = seen.limits
    assert low - 10.001 * (high - low) <= floor <= low and high <= ceiling <= high + 10.001 * (high - low)


@pytest.mark.parametrize("name", ["mappo", "ippo", "qmix", "pqn", "coma", "masac"])
def test_the_size_of_a_wild_reward_changes_nothing_that_is_learned(tmp_path, name, capsys):
    def train(size):
        def glitch(ctx):
            if ctx.env_step == 192:
                ctx.rollout.steps.reward[1, 2] = ctx.rollout.steps.team_reward[1, 2] = size

        with Trainer(brief(name), env_fn=tasks.Task, max_env_step=448, out_dir=tmp_path / str(size)) as run:
            run.stages.insert_before("learner", glitch)
            return run.run().modules

    assert same_weights(train(1e3), train(1e30))
    assert capsys.readouterr().err.count("far outside all others") == 2


def test_ordinary_values_give_the_plain_statistics():
    values = np.random.default_rng(0).normal([0, 1000, -5], [1, 1, 1e-3], (4, 200, 3)).astype(np.float32)
    values[:, :, 0] *= np.arange(200) % 50 == 0  # mostly 0
    robust = Standardizer((3,))
    for batch in values:
        robust.update(torch.from_numpy(batch))
    assert robust.mean.numpy() == pytest.approx(values.mean((0, 1), np.float64), abs=1e-5)
    assert robust.variance.numpy() == pytest.approx(values.var((0, 1), np.float64), rel=1e-4)
    assert not robust.follow_scale().any()


def test_each_feature_follows_its_own_change():
    """One shrinks, one grows, one loses its offset, one stops varying, and one becomes rare."""
    rng, stats = np.random.default_rng(0), Standardizer((5,))

    def period(scales, offsets, chance):
        values = rng.normal(offsets, scales, (1000, 4))
        stats.update(torch.tensor(np.column_stack([values, rng.random(1000) < chance])))
        return stats.follow_scale().tolist()

    assert not any(period([1, 1, 1, 1], [0, 0, 1000, 0], 0.5))
    assert period([1e-3, 1e3, 1, 0], [0, 0, 0, 0], 0.003) == [True, False, True, False, False]
    assert (1 / stats.scale[:4]).tolist() == pytest.approx([1e-3, 707, 1, 0.707], rel=0.07)
    assert stats.shift[2].abs() < 0.1


def test_a_large_reward_is_believed_once_it_recurs():
    seen, ordinary = RewardRange(), np.array([[0.0], [1.0], [0.0], [1.0]])
    seen.update(ordinary)
    seen.update(ordinary * 500)
    assert (seen.limits, seen.outlier) == ((-10, 11), 500)
    seen.update(ordinary * 300)
    assert (seen.limits, seen.outlier) == ((-3000, 3300), None)


def test_the_first_reward_of_a_sparse_task_counts_in_full():
    seen = RewardRange()
    for rollout in ([-0.01] * 9, [-0.01] * 8 + [100]):
        seen.update(np.array(rollout)[:, None])
    assert seen.outlier is None


def changes(periods):
    seen, history, found = RewardRange(), RewardHistory(), []
    for index, rewards in enumerate(periods):
        seen.update(rewards[:, None])
        history.update(rewards)
        found += [index] * history.close_period(seen.limits)
    return found[:1]


def test_only_a_sudden_change_of_all_rewards_is_one_of_scale():
    noise = np.random.default_rng(0).normal(size=(30, 500))
    after = np.arange(30 * 500).reshape(30, 500) >= 2700  # within period 5
    assert changes(noise * np.where(after, 1e-3, 1)) == changes(noise - 1000 * ~after) == [6]
    assert changes(noise * 0.7 ** np.arange(30)[:, None]) == []  # a cost falls as the team learns
    assert changes(0.01 * noise - 100 * (noise > 2) * ~after) == []  # crashes stop
    assert changes(0.01 * noise + 100 * (noise > 3.3)) == []  # a rare prize


class Phases(tasks.Task):
    """Each long episode is loud in its first half, and a thousand times quieter in its second."""

    length = 400

    def show(self, agent):
        return super().show(agent) * (1 if self.t < 200 else 1e-3)

    def pay(self, agent, actions):
        return super().pay(agent, actions) * (1 if self.t < 200 else 1e-3)


def test_the_phases_of_an_episode_are_no_change(tmp_path, capsys):
    values = brief("mappo", {"env.collector_env_num": 8, "policy.collect.n_sample": 512})
    serial_pipeline(values, env_fn=Phases, max_env_step=7000, out_dir=tmp_path)
    assert "afresh" not in capsys.readouterr().err


def shrink(ctx):
    if ctx.env_step > 1536:
        ctx.rollout.steps.team_reward[:] *= 1e-3


@pytest.mark.parametrize(
    ("name", "buffer"), [("vdn", "uniform"), ("vdn", "prioritized"), ("masac", "uniform")]
)
def test_a_change_empties_the_replay_and_a_resumed_run_sees_it_alike(tmp_path, name, buffer, capsys):
    values = brief(name, {"env.env_id": "games/two_step", "policy.other.replay_buffer.type": buffer})
    values["policy"]["collect"]["n_sample"], values["policy"]["learn"]["update_per_collect"] = 256, 1

    def train(folder, steps):
        with Trainer(values, max_env_step=steps, out_dir=tmp_path / folder) as run:
            run.stages.insert_before("learner", shrink)
            replay = run.stages["learner"].replay
            return run.run().modules, replay.sample(500, 0).steps.team_reward.max()

    (whole, largest), (_, before) = train("whole", 2304), train("cut", 1792)
    assert (largest, before) == pytest.approx((0.008, 8))
    assert same_weights(whole, resume(tmp_path / "cut", 2304, stages=[shrink]).modules)
    assert capsys.readouterr().err.count("and so does the replay") == 2


@pytest.mark.parametrize(
    ("offset", "horizon", "expected"),
    [
        ([np.nan, np.nan], 0, ([0, 0], [True, True], 0, False)),
        ([1e-30, -500], 25, ([0, -500], [True, False], 25, False)),
        ([0, 7], -1, ([0, 7], [False, False], 0, True)),
    ],
)
def test_the_releases_offset_is_read(offset, horizon, expected):
    rewards = Rewards(2, True, True)
    load_weights(rewards, {"offset": np.array(offset, np.float32), "horizon": np.array(horizon)})
    assert tuple(each.tolist() for each in rewards.state_dict().values()) == expected


def test_pop_art_keeps_qmixs_predictions_as_the_statistics_move(tmp_path):
    def predictions(pop_art):
        values = brief("qmix", {"env.env_id": "mpe/simple_spread", "policy.pop_art": pop_art})
        with Trainer(values, out_dir=tmp_path / str(pop_art)) as trainer:
            policy, found = trainer.policy, []
            q, state, counted = torch.randn(4, 2, 3), torch.randn(4, 2, 54), torch.ones(4, 2, 1, dtype=bool)
            for size in (1, 5, 0.1):
                policy.update_scale(size * torch.randn(4, 2, 1) + 3 * size, counted)
                found.append(policy.online.scale.denormalize(policy.online.mixer(q, state)))
        return found

    first, *later = predictions(True)
    torch.testing.assert_close(later, [first, first], atol=1e-4, rtol=1e-4)
    first, second, _ = predictions(False)
    assert (second - first).abs().mean() > 1
