"""Case S7: an agent that comes back under its name acts again, and remembers nothing."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_marl import ConfigError, evaluate, load_actor, serial_pipeline
from ding_marl.data import tree
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.errors import EnvError
from ding_marl.middleware.rollouts import Quota, Rollouts
from ding_marl.model import RNNLayer, TeamInput, TeamNetwork
from ding_marl.policy.acting import NetworkPlayer
from ding_marl.policy.actor_critic.replayed_rows import rows_at
from ding_marl.policy.parts.chunks import actor_chunks
from tests.envs import toys
from tests.envs.harness import config, train
from tests.envs.toys import Scripted
from tests.helpers import brief, rollouts, tensors

RECURRENT = {"policy.model.use_lstm": True, "policy.obs_norm": False}


class Rink(Scripted):
    """b is flagged on the steps `flagged`, and stays listed and observed. Both earn their action."""

    def __init__(self, flagged=(2,), strict=False):
        super().__init__(length=6)
        self.flagged, self.strict = flagged, strict

    def step(self, actions):
        self.t += 1
        rewards = {a: actions[a] if self.strict else actions.get(a, 0) for a in self.agents}
        ends = {"a": False, "b": self.t in self.flagged}, dict.fromkeys("ab", self.t == 6)
        return self._ask(self._observe, self.agents), rewards, *ends, {}


class Taxis(Scripted):
    """b is away at steps 2 and 3."""

    def __init__(self):
        super().__init__(length=6, reward=lambda env, agent: env.actions.get(agent, 0))

    def _living(self):
        return ["a"] if self.t in (2, 3) else ["a", "b"]


COMEBACKS = pytest.mark.parametrize("make, back_at", [(Rink, 2), (Taxis, 4)])


def test_a_respawn_is_found_out_at_the_cost_of_one_action(tmp_path, capsys):
    run = train(tmp_path, Rink, steps=12)
    assert run.seen.acts[:12, 1].tolist() == [1, 1, 0, 1, 1, 1] + [1] * 6
    assert np.argwhere(run.steps.terminated).tolist() == [[1, 1], [7, 1]]
    assert capsys.readouterr().err.count("env.respawn=true") == 1


@pytest.mark.parametrize(
    "flagged, respawn, acts",
    [
        ((2,), True, [1] * 6),
        ((2,), False, [1, 1, 0, 0, 0, 0]),
        (range(2, 7), None, [1, 1, 0, 0, 0, 0]),
        (range(2, 7), True, [1, 1, 1, 0, 0, 0]),
    ],
)
def test_env_respawn_settles_it_and_a_lasting_flag_is_a_death(tmp_path, capsys, flagged, respawn, acts):
    assert train(tmp_path, lambda: Rink(flagged), respawn=respawn).seen.acts[:6, 1].tolist() == acts
    assert "respawn" not in capsys.readouterr().err


def test_an_environment_that_misses_the_action_is_pointed_to_the_key(tmp_path):
    with pytest.raises(EnvError, match="(?s)KeyError.*env.respawn=true"):
        train(tmp_path, lambda: Rink(strict=True))


def test_an_agent_of_a_tuple_respawns(tmp_path):
    class Flicker(toys.Pair):
        def step(self, actions):
            observations, reward, _, *rest = super().step(actions)
            return observations, reward, [False, self.t == 1], *rest

    run = train(tmp_path, Flicker, respawn=True)
    assert run.seen.acts.all() and run.steps.terminated[:3, 1].tolist() == [1, 0, 0]


def test_a_player_respawns_in_its_last_turn(tmp_path):
    class Revived(toys.Turns):
        def _was_dead_step(self, action):
            self.terminations["b"], self._skip_agent_selection, self.agent_selection = False, None, "c"

    run = train(tmp_path, lambda: Revived("abc", 6, b_out_at=2), "ippo", keys=RECURRENT)
    assert run.seen.acts[:6].argmax(-1).tolist() == [0, 1, 2, 0, 1, 2]
    assert run.steps.terminated[1].tolist() == [0, 1, 0] and run.steps.reward[:5, 1].sum() == -5
    assert not run.rollouts[0].memory[2, 0, 1].any() and run.rollouts[0].memory[5, 0, 1].any()


@COMEBACKS
@pytest.mark.parametrize("team", [None, ["b"]])
def test_memory_is_cleared_for_that_agent_alone(tmp_path, make, back_at, team):
    memory = train(tmp_path, make, keys=RECURRENT, respawn=True, team=team).rollouts[0].memory[:6, 0]
    assert memory[:, -1].any(-1).tolist() == [t not in (0, back_at) for t in range(6)]
    assert team or memory[1:, 0].any(-1).all()


class Own(TeamNetwork):
    """Knows of `reset` and `hold` only."""

    hidden_size = 3

    def __init__(self):
        super().__init__()
        self.rnn = RNNLayer("gru", 2, 3)

    def forward(self, inputs, hidden):
        reset = None if inputs.reset is None else inputs.reset[..., None]
        output, states = self.rnn(inputs.obs[0][0], hidden, reset, inputs.hold)
        return [output], states


def collected(tmp_path, make, policy, keys=None, **arguments):
    """A policy, and an episode that its present weights played."""
    values = config(policy, keys={"policy.obs_norm": False} | (keys or {}), respawn=True)
    if policy in ("masac", "hasac"):
        values["policy"]["learn"] = {}
    trained = serial_pipeline(values, env_fn=make, out_dir=tmp_path / "run", **arguments)
    options = EnvOptions(respawn=True)
    runner = Runner(EnvSource(options, make).make_one(), options)
    played = Rollouts(NetworkPlayer(trained.acting, 1), runner, Quota(1, 6, None)).play(0)
    return trained, tensors(played.rollout)


def same_where_acting(replayed, batch):
    acts = batch.observed.acts[:6]
    return torch.allclose(replayed[:6][acts], batch.output[0][acts], atol=1e-6)


@COMEBACKS
@pytest.mark.parametrize(
    "policy, fused", [("mappo", True), ("mappo", False), ("happo", True), ("own", False)]
)
def test_on_policy_learning_replays_what_was_collected(tmp_path, make, back_at, policy, fused):
    if policy == "own":
        trained, batch = collected(tmp_path, make, "mappo", model=Own())
    else:
        trained, batch = collected(tmp_path, make, policy, RECURRENT | {"policy.fused": fused})
    inputs, hidden, *_ = actor_chunks(batch, trained.acting.normalize(batch.observed.obs), 6)
    assert same_where_acting(trained.acting.network(inputs, hidden[0])[0][0], batch)
    assert not same_where_acting(
        trained.acting.network(inputs._replace(reset=inputs.reset.all(-1)), hidden[0])[0][0], batch
    )


@COMEBACKS
@pytest.mark.parametrize("last_action", [False, True])
def test_q_learning_replays_what_was_collected(tmp_path, make, back_at, last_action):
    trained, batch = collected(tmp_path, make, "qmix", RECURRENT | {"policy.last_action": last_action})
    assert same_where_acting(trained.unroll(batch).q[0], batch)


@COMEBACKS
def test_actor_critics_replay_what_was_collected(tmp_path, make, back_at):
    trained, batch = collected(tmp_path, make, "hasac", RECURRENT)
    (rows,) = rows_at(batch, [torch.arange(6)], trained.acting, trained.state, True)
    alone = rows.only(1, trained.spec)
    output = trained.acting.network.singles[1](alone.inputs, alone.hidden)[0][0]
    assert torch.allclose(output[back_at:6, :, 0], batch.output[0][back_at:, :, 1], atol=1e-6)


@COMEBACKS
def test_an_agents_own_critic_starts_afresh_too(tmp_path, make, back_at):
    trained, batch = collected(tmp_path, make, "ippo", RECURRENT)
    critic, normalize = trained.critic, trained.acting.normalize
    estimate = critic.estimate(batch, normalize(batch.observed.obs), normalize)
    row = tree.index(batch.observed, slice(back_at, back_at + 1))
    fresh, _ = critic(critic.inputs(row, normalize(row.obs)), torch.zeros_like(estimate.before[0]))
    assert torch.isclose(estimate.output[back_at], fresh[0], atol=1e-6).tolist() == [[False, True]]
    assert estimate.before[back_at, 0].any(-1).tolist() == [True, False]


@pytest.mark.parametrize(
    "policy", ["iql", "wqmix", "qtran", "pqn", "hatrpo", "mat", "coma", "masac", "hasac"]
)
def test_every_family_passes_respawns_to_its_networks(tmp_path, monkeypatch, policy):
    told, restarts = [], TeamInput.reset_of

    def spy(inputs, span):
        told.append(
            inputs.reset is not None and inputs.reset.ndim == 3 and bool(inputs.reset[:, :, span].any())
        )
        return restarts(inputs, span)

    monkeypatch.setattr(TeamInput, "reset_of", spy)
    settings = {"policy.model.use_lstm": True, "env.respawn": True, "reward_model.type": "icm"}
    trained, _ = rollouts(brief(policy, settings), tmp_path, 2, env_fn=Rink)
    assert any(told) and all(each.isfinite().all() for each in trained.modules.parameters())


def test_a_saved_run_that_plays_the_others_forgets_too(tmp_path, monkeypatch):
    others, forgotten = train(tmp_path, Taxis, keys=RECURRENT, team=["b"]).policy.run_dir, []
    monkeypatch.setattr(NetworkPlayer, "forget", lambda player, agents: forgotten.append(agents.tolist()))
    evaluate("random", Taxis, 1, env_options=dict(team=["a"], others=str(others)))
    assert forgotten == [[[True]]]


def test_evaluation_and_an_actor_told_to_forget_agree(tmp_path):
    def make():
        env = Taxis()
        env.action_spaces = dict.fromkeys("ab", spaces.Box(-1, 1, (1,)))
        return env

    def scored(forgetting):
        env, total = make(), 0.0
        observations, _ = env.reset()
        actor.reset()
        while env.agents:
            if forgetting and env.t == 4:
                actor.forget("b")
            observations, rewards, *_ = env.step(actor.act({a: observations[a] for a in env.agents}))
            total += float(np.sum(list(map(np.sum, rewards.values()))))
        return total

    actor = load_actor(train(tmp_path, make, keys=RECURRENT).policy.run_dir)
    assert evaluate(actor, make, 1).mean_return == pytest.approx(scored(True), abs=1e-7)
    assert scored(False) != pytest.approx(scored(True), abs=1e-6)
    with pytest.raises(ConfigError, match="no agent 'c'"):
        actor.forget("c")
