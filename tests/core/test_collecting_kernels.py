"""Collecting with kernels against collecting in NumPy."""

import copy
from functools import partial

import numba
import numpy as np
import pytest
from gymnasium import spaces

from ding_marl import EnvError, Trainer, serial_pipeline
from ding_marl.data import tree
from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.exploration import Sampling
from ding_marl.model.backend import Backend
from ding_marl.model.kernels import chain
from ding_marl.model.kernels.collecting import CalmSteps, RowWriter, best
from dizoo.mpe.envs.spread import SimpleSpread
from tests.helpers import config


@pytest.mark.parametrize("seed", range(8))
def test_the_best_choice_is_numpys(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 12, 3).tolist()
    scores = rng.choice(np.float32([-np.inf, -1, 0, 0, 2, 3, np.inf, np.nan]), shape)
    noise, mask = rng.random((*shape[:2], shape[2] + 1), np.float32), rng.random(shape) < 0.6
    explored = np.where(noise[..., :1] < 0.4, noise[..., 1:], scores)
    assert np.array_equal(best(scores, None)[..., 0], scores.argmax(-1))
    assert np.array_equal(
        best(scores, mask, noise, 0.4)[..., 0], np.where(mask, explored, -np.inf).argmax(-1)
    )


def test_rows_of_any_kind_and_layout_are_written():
    now = [
        np.arange(6.0) / 7,
        np.arange(12, dtype=np.int32)[::2],
        np.arange(6) > 2,
        np.arange(6),
        np.zeros(0),
    ]
    kinds = np.float32, np.int32, bool, np.float32, np.float32
    pairs = [(np.zeros((3, len(each)), kind), each) for each, kind in zip(now, kinds)]
    pairs, write = copy.deepcopy((pairs, RowWriter(pairs)))
    write(1)
    for (stored, _), each in zip(pairs, now):
        assert np.array_equal(stored, np.stack([0 * each, each, 0 * each]).astype(stored.dtype))
    with pytest.raises(IndexError):
        write(3)


@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("qmix", "mpe/simple_spread", {"env.team_reward": "mean", "env.time_limit": 7}),
        ("qmix", "mpe/simple_spread", {"policy.other.eps.decay": 900, "policy.collect.n_sample": 100}),
        ("happo", "mpe/simple_spread", {"policy.collect.n_sample": 50, "env.kwargs.N": 4}),
        ("mappo", "mpe/simple_spread", {"policy.model.use_lstm": False, "policy.collect.n_sample": 200}),
        ("mappo", "mpe/simple_speaker_listener", {"policy.collect.n_episode": 5}),
        ("qmix", "smax/3m", {}),
        ("ippo", "lbf/Foraging-8x8-2p-2f-v3", {}),
        ("mappo", "mpe2.simple_spread_v4:parallel_env", {}),
    ],
)
def test_a_run_collects_the_same_without_them(tmp_path, monkeypatch, name, task, settings):
    def collected(folder):
        found = []
        values = config(name, {"env.env_id": task, "env.collector_env_num": 3, **settings})
        stages = [lambda ctx: found.extend(map(np.copy, tree.arrays((ctx.rollout, ctx.episodes))))]
        serial_pipeline(values, stages=stages, max_env_step=1200, out_dir=tmp_path / folder)
        return found

    calm, end = [], CalmSteps.end
    monkeypatch.setattr(CalmSteps, "end", lambda *given: calm.append(end(*given)) or calm[-1])
    fused = collected("fused")
    assert False in calm and (True in calm) != (task == "mpe/simple_spread")  # whose calm steps are chained
    monkeypatch.setattr(Backend, "collecting", staticmethod(lambda: None))
    for ours, plain in zip(fused, collected("plain"), strict=True):
        np.testing.assert_array_equal(ours, plain)


def test_a_subclass_of_an_exploration_is_asked_itself(tmp_path):
    class Second(Sampling):
        def choose(self, *given):
            return np.ones_like(super().choose(*given))

    def swap(ctx):
        actions.append(np.unique(ctx.rollout.steps.action[0]).tolist())
        trainer.stages["collector"].rollouts.player.exploration = Second()

    actions, values = [], config("mappo", {"env.env_id": "mpe/simple_spread", "policy.collect.n_sample": 64})
    trainer = Trainer(values, stages=[swap], max_env_step=128, out_dir=tmp_path)
    trainer.run()
    assert actions == [[0, 1, 2, 3, 4], [1]]


class Still(BatchedEnv):
    """Nothing happens, but for what `event` does."""

    def __init__(self, event):
        agents = "a", "b", "c"
        spec = EnvSpec.from_spaces(
            dict.fromkeys(agents, spaces.Box(-1, 1, (37,))),
            dict.fromkeys(agents, spaces.MultiDiscrete([2, 3])),
            state_space=spaces.Box(-1, 1, (5,)),
            masked=True,
        )
        super().__init__(spec, 4)
        self.event = event

    def reset(self, indices, seeds):
        pass

    def step(self, actions, active):
        self.outcome.reward[:] = [1, 2, 6]
        self.outcome.shared[1] = True
        self.event(self)


def stepped(event, fused):
    env = Still(event)
    runner = Runner(env, EnvOptions())
    if fused:
        assert CalmSteps.covers(env)
        runner.accelerate(CalmSteps)
    runner.reset(np.arange(4), np.arange(4))
    runner.step(env.spec.allocate_actions(4), np.ones(4, bool))
    return runner


def setting(array_of, where, value):
    return lambda env: array_of(env).__setitem__(where, value)


def test_a_calm_step_counts_a_shared_reward_once():
    runner = stepped(lambda env: None, fused=True)
    episodes = runner.finished(np.arange(4))
    assert runner.team_reward.tolist() == episodes.returns.tolist() == [9, 3, 9, 9]
    assert episodes.agent_returns.tolist() == [[1, 2, 6]] * 4 and episodes.lengths.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (setting(lambda env: env.observed.obs[0][0], (3, 2, 36), np.nan), "copy 3.*'c'.*nan"),
        (setting(lambda env: env.observed.obs[0][0], (0, 0, 0), -np.inf), "copy 0.*'a'.*-inf"),
        (setting(lambda env: env.observed.state[0], (3, 4), np.inf), r"copy 3.*state\[4\] is inf"),
        (setting(lambda env: env.outcome.reward, (3, 2), np.nan), "copy 3.*'c'.*reward is nan"),
        (setting(lambda env: env.outcome.reward, (1, 0), -1e39), "copy 1.*'a'.*reward is -1e"),
        (setting(lambda env: env.observed.mask[0], (3, 2, slice(2)), False), "copy 3.*'c'.*allows nothing"),
        (
            setting(lambda env: env.observed.mask[0], (3, 2, slice(2, 5)), False),
            "copy 3.*'c'.*allows nothing",
        ),
    ],
)
def test_no_fault_passes_as_calm(event, message):
    with pytest.raises(EnvError, match=message):
        stepped(event, fused=True)


@pytest.mark.parametrize(
    "event",
    [
        setting(lambda env: env.observed.alive, (3, 2), False),
        setting(lambda env: env.outcome.terminated, (3, 2), True),
        setting(lambda env: env.outcome.truncated, (3, 2), True),
        setting(lambda env: env.outcome.done, 3, True),
    ],
)
def test_no_end_passes_as_calm(event):
    fused, plain = (stepped(event, each) for each in (True, False))
    assert not fused.observed.acts[3, 2] or fused.outcome.truncated[3, 2]
    for ours, theirs in zip(*(tree.arrays((each.observed, each.outcome)) for each in (fused, plain))):
        np.testing.assert_array_equal(ours, theirs)


def test_arrays_of_another_kind_are_left_to_numpy():
    env = Still(None)
    env.outcome = env.outcome._replace(reward=np.zeros((4, 3), np.float32))
    assert not CalmSteps.covers(env)
    env = Still(None)
    env.observed.obs[0][0] = np.zeros((3, 4, 37), np.float32).swapaxes(0, 1)
    assert not CalmSteps.covers(env)


def test_a_chain_passes_steps_rows_and_numbers_until_it_is_stopped():
    @numba.njit
    def note(log, step, row, factor, shift, negates):
        log[step] = (row.sum() * factor + shift) * (-1 if negates else 1)
        if step == 4:
            raise ValueError
        return step != 2

    log, rows = np.zeros(5), np.arange(20, dtype=np.int32).reshape(5, 4)[:, ::2]
    factors = np.float32([1, 2, 3, 4, 5])
    run = chain.Chain([partial(note, log, chain.STEP, chain.Row(rows), chain.Row(factors), 0.5, True)])
    assert (run(1, 4), log.tolist()) == (2, [0, -20.5, -54.5, 0, 0])
    assert (run(3, 4), log[3]) == (4, -104.5)
    with pytest.raises(RuntimeError, match="policy.fused=false"):
        run(4, 5)
    with pytest.raises(IndexError):
        run(4, 6)


def train_on(kind, folder, **arguments):
    values = config("mappo", {"env.collector_env_num": 4, "policy.collect.n_sample": 40})
    serial_pipeline(
        values, env_fn=lambda num_envs: kind(num_envs), max_env_step=120, out_dir=folder, **arguments
    )


def test_a_subclass_of_a_compiled_task_is_stepped_itself(tmp_path):
    class Generous(SimpleSpread):
        def pay(self, active):
            self.outcome.reward[:] = [1, 2, 3]

    paid = []
    train_on(Generous, tmp_path, stages=[lambda ctx: paid.extend(ctx.rollout.steps.team_reward.flat)])
    assert paid == [6] * 120


def test_a_fault_within_a_chain_is_named_with_its_step(tmp_path):
    @numba.njit
    def spoil(steps, reward):
        if steps[1] == 13:
            reward[1, 2] = np.nan

    class Spoilt(SimpleSpread):
        def step_calls(self, *given):
            return [*super().step_calls(*given), partial(spoil, self.steps, self.outcome.reward)]

    with pytest.raises(EnvError, match=r"(?s)copy 1, step 13.*'agent_2': reward is nan.*at step 48;"):
        train_on(Spoilt, tmp_path)


def test_too_many_calm_steps_are_refused(tmp_path):
    class Hopeful(SimpleSpread):
        step_calls = SimpleSpread.step_calls

        def calm_steps(self):
            return 100

    with pytest.raises(EnvError, match="calm_steps"):
        train_on(Hopeful, tmp_path)


def test_a_numba_that_has_changed_costs_only_speed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(chain, "cpu_target", None)
    paid = []
    train_on(SimpleSpread, tmp_path, stages=[lambda ctx: paid.extend(ctx.rollout.steps.team_reward.flat)])
    assert len(paid) == 120 and max(paid) < 0
    assert capsys.readouterr().err.count("one at a time") == 1
