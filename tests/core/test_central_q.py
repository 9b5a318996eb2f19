"""The updates of MADDPG, MATD3, MASAC and HASAC, against computations made one row at a time."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions, nn

from ding_marl import ConfigError, Trainer, load_actor, load_metrics, resume, serial_pipeline
from ding_marl.data import tree
from ding_marl.data.replay import Replay, ReplayOptions
from ding_marl.data.transition_store import TransitionSpec
from ding_marl.exploration import GaussianNoise, SquashedSampling
from ding_marl.model import HAVAC, TeamInput
from ding_marl.model.utilities import CriticsWithUtilities
from ding_marl.rl.distributions import squashed_draw
from tests import tasks
from tests.core.test_exploration import draw
from tests.helpers import config, rollouts, same_weights, tensors


class Aiming(tasks.Mortal):
    """Continuous actions of unequal widths. The middle agent dies; episodes are truncated or terminate."""

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1 + (agent == "c"),))

    def reset(self, seed=None, options=None):
        self.length, self.truncates = (5, 6)[seed % 2], bool(seed % 2)
        return super().reset(seed)

    def pay(self, agent, actions):
        return 1 - float(np.abs(actions[agent] - (self.cue[agent] - 1) / 2).mean())


class Choosing(tasks.Nested, tasks.Mortal):
    """Masked choices, and the middle agent dies."""


UTILITIES = {"policy.model.critic_utilities": True}


def brief(name, settings=None):
    quick = {
        "env.collector_env_num": 4,
        "env.n_evaluator_episode": 1,
        "policy.collect.n_sample": 56,
        "policy.eval.every_steps": 0,
        "policy.learn.learning_starts": 0,
        "policy.learn.update_per_collect": 3,
        "policy.learn.batch_size": 32,
        "policy.learn.discount_factor": 0.9,
    }
    return config(name, quick | (settings or {}))


def drawn_for(policy):
    options = policy.options
    return TransitionSpec(options.nstep, options.collect.unroll_len if policy.recurrent else None)


def trained(tmp_path, name, task, settings=None, size=24):
    """A policy whose online and target networks differ, and a sample of its last rollout."""
    fast = {"policy.learn.learning_rate": 0.02}
    policy, kept = rollouts(brief(name, fast | (settings or {})), tmp_path, 2, env_fn=task)
    replay = Replay(ReplayOptions(), kept[-1], drawn_for(policy), np.random.SeedSequence(0))
    replay.add(kept[-1])
    return policy, tensors(replay.sample(size, 0))


def row(batch, t, b):
    return tree.index(batch.observed, (slice(t, t + 1), slice(b, b + 1)))


def outputs_at(policy, actors, observed):
    """Each agent's raw output."""
    inputs = TeamInput(policy.acting.normalize(observed.obs), observed.acts, None, None)
    outputs, _ = actors(inputs, torch.zeros(1, policy.spec.agent_num, 0))
    return [output for group in outputs for output in group[0, 0]]


def q_at(policy, critics, observed, actions):
    """[K] in normalised units, from each agent's encoded action."""
    if isinstance(critics, CriticsWithUtilities):
        value = q_at(policy, critics.joint, observed, actions)
        branches = [group.action.branches for group in policy.spec.groups for _ in group.agents]
        for agent, output in enumerate(outputs_at(policy, critics.utilities, observed)):
            for first, end in itertools.pairwise(np.cumsum([0, *branches[agent]])):
                if observed.acts[0, 0, agent]:
                    own = output[first:end]
                    value = value + own[actions[agent][first:end].argmax()] - own.mean()
        return value
    (state,) = policy.state(observed, policy.acting.normalize(observed.obs))
    joint = torch.cat([action * acts for action, acts in zip(actions, observed.acts[0, 0])])
    return torch.cat(
        [
            head(torch.relu(encoder([state], None)[0][0, 0, 0] + joint @ weight))
            for encoder, weight, head in zip(critics.encoders.networks, critics.action_weight, critics.heads)
        ]
    )


def losses_of(policy):
    """Stop the optimisers, and record the gradients that they are given."""
    gradients = {}
    for name, optimizer in policy.optimizers.items():

        def step(loss, _, name=name, parameters=optimizer.parameters):
            gradients[name] = gradient(loss, parameters)
            return 0.0

        optimizer.step = step
    return gradients


def gradient(loss, parameters):
    return torch.cat(
        [each.ravel() for each in torch.autograd.grad(loss, list(parameters), materialize_grads=True)]
    )


def same_direction(first, second):
    return torch.allclose(first / first.norm(), second / second.norm(), atol=1e-4)


def test_squashed_draws_have_the_density_of_a_gaussian_through_tanh():
    generator = torch.Generator().manual_seed(0)
    output, normal = (torch.randn(50, size, generator=generator, dtype=torch.float64) / 2 for size in (4, 2))
    drawn = squashed_draw(output, None, (), torch.empty(0, 50), normal)
    gaussian = distributions.Normal(output[:, :2], output[:, 2:].exp())
    squashed = distributions.TransformedDistribution(gaussian, distributions.TanhTransform())
    torch.testing.assert_close(drawn.action, (gaussian.mean + gaussian.stddev * normal).tanh())
    torch.testing.assert_close(drawn.entropy, -squashed.log_prob(drawn.action).sum(-1))
    saturated = squashed_draw(torch.tensor([50.0, 0]), None, (), torch.empty(0), torch.zeros(1))
    assert saturated.entropy.item() == pytest.approx(0.5 * math.log(2 * math.pi) + math.log(4) - 100)


def test_discrete_draws_follow_the_masked_softmax_of_each_branch():
    output = torch.tensor([9.0, math.log(3), 0, 0, 0]).expand(20_000, -1)
    gumbel = torch.from_numpy(np.random.default_rng(0).gumbel(size=(5, 20_000)))
    drawn = squashed_draw(output, torch.tensor([False, *[True] * 4]), (3, 2), gumbel, torch.empty(20_000, 0))
    assert drawn.action.mean(0).tolist() == pytest.approx([0, 0.75, 0.25, 0.5, 0.5], abs=0.01)
    assert drawn.entropy[0].item() == pytest.approx(math.log(4) - 0.75 * math.log(3) + math.log(2))


def test_exploration_squashes_as_learning_does():
    actions = draw(SquashedSampling(), [[math.tanh(1.5), math.log(0.4)]], None, spaces.Box(-1, 1, (1,)))
    assert (np.arctanh(actions).mean(), np.arctanh(actions).std()) == pytest.approx((1.5, 0.4), abs=0.01)


def test_action_noise_is_gaussian_within_the_bounds_and_uniform_at_first():
    output, box = [[0.2, 1, 0, 0]], spaces.Box(-1, 1, (2,))
    inside, edge = draw(GaussianNoise(0.1), output, None, box)[:, 0].T
    assert (inside.mean(), inside.std(), (edge == 1).mean(), edge.max()) == pytest.approx(
        (0.2, 0.1, 0.5, 1), abs=0.01
    )
    early = draw(GaussianNoise(0.1, warmup=1), output, None, box)
    assert (early.mean(), early.std()) == pytest.approx((0, 3**-0.5), abs=0.01)


@pytest.mark.parametrize(
    ("name", "nstep", "lower"), [("maddpg", 1, 0), ("matd3", 3, 0), ("matd3", 3, 1), ("masac", 2, 1)]
)
@torch.no_grad()
def test_targets(tmp_path, name, nstep, lower):
    """With every normal draw 3, MATD3's noise of 0.2 deviations is 0.6, which is clipped to 0.5."""
    with torch.enable_grad():
        policy, batch = trained(tmp_path, name, Aiming, {"policy.nstep": nstep}, 60)
    policy.normal = lambda *shape: torch.full(shape, 3.0)
    critics, steps, expected = policy.targets["critics"].network, batch.steps, []
    critics.heads[lower][0].bias -= 3
    assert len(critics.heads) == (1 if name == "maddpg" else 2)
    for b, length in enumerate(steps.valid.sum(0).tolist()):
        observed, bonus = row(batch, length, b), 0
        if name == "masac":
            pairs = [output.chunk(2) for output in outputs_at(policy, policy.actors, observed)]
            raws = [mean + 3 * log_sigma.exp() for mean, log_sigma in pairs]
            actions = [raw.tanh() for raw in raws]
            for agent, ((mean, log_sigma), raw) in enumerate(zip(pairs, raws)):
                density = (
                    distributions.Normal(mean, log_sigma.exp()).log_prob(raw) + 2 * raw.double().cosh().log()
                )
                bonus -= policy.alpha()[agent] * density.sum() * observed.acts[0, 0, agent]
        else:
            outputs = outputs_at(policy, policy.targets["actors"].network, observed)
            actions = [(each.chunk(2)[0].tanh() + 0.5 * (name == "matd3")).clamp(max=1) for each in outputs]
        values = critics.scale.denormalize(q_at(policy, critics, observed, actions))
        rewards = sum(0.9**t * steps.team_reward[t, b] for t in range(length)) / policy.reward_unit()
        expected.append(
            rewards + 0.9**length * (values[lower] + bonus) * ~steps.team_terminated[length - 1, b]
        )
    assert steps.team_terminated.any() and steps.team_truncated.any()
    assert policy.prepare(batch).target.tolist() == pytest.approx(list(map(float, expected)), abs=1e-3)


@pytest.mark.parametrize(("name", "bonus"), [("maddpg", 0), ("masac", 0.25 * 4 * math.log(2))])
def test_values_in_targets_stay_under_what_the_highest_reward_so_far_allows(tmp_path, name, bonus):
    """The team has four action dimensions, each with at most log 2 of entropy."""
    learn = dict(value_ceiling=True, value_norm=False) | (dict(auto_alpha=False, alpha=0.25) if bonus else {})
    policy, batch = trained(tmp_path, name, Aiming, {"policy.learn": learn}, 60)
    goes_on = ~batch.steps.team_terminated[0]

    def targets(reward, value):
        policy.next_value = lambda rows: torch.full((len(rows.acts),), value)
        steps = batch.steps._replace(team_reward=torch.full_like(batch.steps.team_reward, reward))
        return policy.prepare(batch._replace(steps=steps)).target[goes_on].unique().tolist()

    assert targets(7.0, 1e6) == pytest.approx([7 + 0.9 * 10 * (7 + bonus)])
    assert targets(0.0, 1e6) == pytest.approx([0.9 * 10 * (7 + bonus)])  # a rare reward is not forgotten
    assert targets(0.0, 60.0) == pytest.approx([54])
    assert targets(0.0, -1e6) == pytest.approx([-9e5])


def test_a_ceiling_on_own_values_counts_one_agent_s_bonus(tmp_path):
    """The widest action has two dimensions."""
    learn = dict(value_ceiling=True, value_norm=False, auto_alpha=False, alpha=0.25)
    policy, _ = trained(tmp_path, "isac", Aiming, {"policy.learn": learn})
    ceiling = policy.under_ceiling(torch.tensor(1e6), torch.tensor([7.0]))
    assert ceiling.item() == pytest.approx(10 * (7 + 0.25 * 2 * math.log(2)))


@pytest.mark.parametrize("name", ["masac", "isac"])
def test_a_ceiling_holds_critics_that_are_far_too_high_and_survives_a_resume(tmp_path, name):
    """Rewards are at most 3, and the entropy bonus is next to nothing."""
    learn = dict(value_norm=False, auto_alpha=False, alpha=1e-6)
    means = {}
    for has_ceiling in (False, True):
        values = brief(name, {"policy.learn": learn | dict(value_ceiling=has_ceiling)})
        with Trainer(values, env_fn=Aiming, out_dir=tmp_path / str(has_ceiling)) as trainer:
            policy = trainer.policy
            policy.targets["critics"].network.scale.mean.fill_(1e4)
            means[has_ceiling] = trainer.step().metrics["target_mean"]
            saved = policy.state_dict()
    assert means[True] <= 30 and means[False] > 1000
    policy._highest_pay = 0.0
    policy.load_state_dict(saved)
    assert 5 < policy.under_ceiling(torch.tensor(1e4), torch.zeros(1)) <= 30


def test_each_deterministic_actor_climbs_the_first_critic_with_the_others_actions_as_taken(tmp_path):
    settings = {"policy.learn.actor_update_freq": 1, "policy.learn.saturation_weight": 0.0}
    policy, batch = trained(tmp_path, "matd3", Aiming, settings)
    batch, gradients = batch._replace(weight=torch.linspace(0, 1, 24)), losses_of(policy)
    state = policy.rng.bit_generator.state
    target = policy.prepare(batch).target
    policy.rng.bit_generator.state = state
    update = policy.update(batch)

    actor_loss, errors = 0, []
    for b in range(24):
        observed, taken = row(batch, 0, b), [action for group in batch.steps.action for action in group[0, b]]
        errors.append(
            q_at(policy, policy.critics, observed, taken) - policy.critics.scale.normalize(target[b])
        )
        for agent, output in enumerate(outputs_at(policy, policy.actors, observed)):
            tried = [*taken[:agent], output.chunk(2)[0].tanh(), *taken[agent + 1 :]]
            actor_loss -= q_at(policy, policy.critics, observed, tried)[0]
    errors = torch.stack(errors)
    critic_loss = batch.weight @ errors.square().sum(1)
    assert same_direction(gradients["actor"], gradient(actor_loss, policy.actors.parameters()))
    assert same_direction(gradients["critics"], gradient(critic_loss, policy.critics.parameters()))
    torch.testing.assert_close(update.errors, errors.abs().mean(1))


def test_matd3_moves_actors_and_targets_on_every_second_step(tmp_path):
    policy, batch = trained(tmp_path, "matd3", Aiming)
    for delayed in (True, False, True, False):
        before = copy.deepcopy(policy.modules)
        metrics = policy.update(batch).metrics
        assert not same_weights(before["critics"], policy.critics)
        for name in ("acting", "target_actors", "target_critics"):
            assert same_weights(before[name], policy.modules[name]) == delayed
        assert ("policy_loss" in metrics) != delayed
    for old, new, online in zip(
        before["target_critics"].parameters(),
        policy.modules["target_critics"].parameters(),
        policy.critics.parameters(),
    ):
        torch.testing.assert_close(new, 0.95 * old + 0.05 * online)


@pytest.mark.parametrize("task", [Choosing, tasks.Branches, tasks.Steering])
def test_utilities_add_each_acting_agents_centred_value_of_its_choices(tmp_path, task):
    policy, batch = trained(tmp_path, "masac", task, UTILITIES, size=8)
    samples, critics = policy.prepare(batch), policy.critics
    found = critics(samples.rows.features(critics), samples.action)
    for b in range(8):
        actions = samples.action[b].tensor_split(policy.edges[1:-1])
        expected = q_at(policy, critics, row(batch, 0, b), actions)
        assert torch.allclose(found[:, b], expected, atol=1e-5)
        assert not torch.allclose(expected, q_at(policy, critics.joint, row(batch, 0, b), actions), atol=1e-4)


@pytest.mark.parametrize(
    ("task", "settings"),
    [*itertools.product([Choosing, tasks.Branches, tasks.Steering], [{}, UTILITIES]), (Aiming, {})],
)
def test_the_soft_actors_gradient(tmp_path, task, settings):
    """Each branch is summed over with the rest as drawn, and continuous values are reparameterised."""
    policy, batch = trained(tmp_path, "masac", task, settings, size=8)
    samples, gradients = policy.prepare(batch), losses_of(policy)
    state = policy.rng.bit_generator.state
    policy.update_actors(samples, samples.rows.features(policy.critics).detach())
    policy.rng.bit_generator.state = state
    groups, objective = policy.spec.groups, 0
    draws = policy.draw(policy.actors, samples.rows, groups)
    agents = [(number, member) for number, group in enumerate(groups) for member in range(group.size)]
    for b in range(8):
        observed, drawn = row(batch, 0, b), [draws[number].action[b, member] for number, member in agents]

        def value(actions, observed=observed):
            return policy.critics.scale.denormalize(q_at(policy, policy.critics, observed, actions).min())[0]

        objective += value(drawn)
        for agent, ((number, member), output) in enumerate(
            zip(agents, outputs_at(policy, policy.actors, observed))
        ):
            if not observed.acts[0, 0, agent]:
                continue
            objective += policy.alpha()[agent] * draws[number].entropy[b, member]
            mask = observed.mask[number]
            for first, end in itertools.pairwise(np.cumsum([0, *groups[number].action.branches])):
                legal = [c for c in range(first, end) if mask is None or mask[0, 0, member, c]]
                for choice, chance in zip(legal, output[legal].softmax(0)):
                    tried = [action.detach().clone() for action in drawn]
                    tried[agent][first:end], tried[agent][choice] = 0, 1
                    objective += chance * value(tried).detach()
    assert same_direction(gradients["actor"], gradient(-objective, policy.actors.parameters()))


def test_hasac_moves_one_agent_at_a_time_and_later_ones_see_its_new_actions(tmp_path):
    policy, batch = trained(tmp_path, "hasac", Aiming)
    policy.normal = lambda *shape: torch.zeros(shape)
    rows, improve, order = policy.prepare(batch).rows, policy.improve, []

    def watched(optimizer, agents, own, draws, action, features):
        means = [
            output.chunk(2, -1)[0].tanh()
            for group in rows.outputs(policy.actors)
            for output in group.unbind(1)
        ]
        torch.testing.assert_close(action, torch.cat([m * a[:, None] for m, a in zip(means, rows.acts.T)], 1))
        before = copy.deepcopy(policy.actors.networks)
        result = improve(optimizer, agents, own, draws, action, features)
        moved = [k for k, pair in enumerate(zip(before, policy.actors.networks)) if not same_weights(*pair)]
        assert moved == list(agents)
        order.extend(moved)
        return result

    policy.improve = watched
    for _ in range(6):
        policy.update(batch)
    orders = {tuple(order[first : first + 3]) for first in range(0, 18, 3)}
    assert len(orders) > 1 and all(sorted(each) == [0, 1, 2] for each in orders)


def test_a_recurrent_replay_gives_the_outputs_that_were_collected(tmp_path):
    """Cases L2 and E7: chunks shorter than the episodes, and agents that wait."""
    settings = {
        "policy.model.use_lstm": True,
        "policy.collect.unroll_len": 2,
        "policy.obs_norm": False,
        "policy.nstep": 2,
        "policy.learn.learning_starts": 10**4,
    }
    policy, (rollout,) = rollouts(brief("masac", settings), tmp_path, env_fn=tasks.Nim)
    # Each step's reward becomes its name, and there is no discounted remainder.
    rollout.steps.team_reward[:] = np.arange(56).reshape(14, 4)
    replay = Replay(ReplayOptions(burn_in=1), rollout, drawn_for(policy), np.random.SeedSequence(0))
    replay.add(rollout)
    batch = tensors(replay.sample(600, 0))
    rows = policy.prepare(batch).rows
    names = batch.steps.team_reward.ravel()[rows.places].long()
    assert set(names.tolist()) == set(range(56))
    collected = torch.tensor(rollout.output[0]).flatten(0, 1)[names]
    torch.testing.assert_close(
        rows.outputs(policy.actors)[0][rows.acts], collected[rows.acts], atol=1e-7, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["matd3", "hasac"])
def test_junk_in_an_absent_agents_slot_changes_nothing(tmp_path, name):
    """Case E3."""
    policy, batch = trained(tmp_path, name, Aiming, {"policy.learn.actor_update_freq": 1})
    junk, absent = copy.deepcopy(batch), ~batch.observed.alive[..., :2]
    junk.observed.obs[0][0][absent], junk.steps.action[0][absent[:-1]] = 7, -0.7
    assert absent[0].any()
    state, metrics = copy.deepcopy(policy.state_dict()), []
    for each in (batch, junk):
        policy.load_state_dict(copy.deepcopy(state))
        metrics.append(policy.update(each).metrics)
    assert metrics[0] == pytest.approx(metrics[1], rel=1e-5)


@pytest.mark.parametrize("name", ["matd3", "hasac"])
@pytest.mark.parametrize(
    "settings",
    [
        {"policy.model.use_lstm": True, "policy.collect.unroll_len": 2, "policy.nstep": 3},
        {
            "policy.other.replay_buffer": {"type": "prioritized", "replay_buffer_size": 70},
            "policy.learn.target_update_steps": 100,
        },
    ],
    ids=["recurrent", "prioritized"],
)
def test_other_options_resume_exactly(tmp_path, name, settings):
    """Case R3. Three updates an iteration leave MATD3 between two steps of its actors."""
    values = brief(
        name, settings | {"env.env_id": "tests.learning.test_matrix:Errands", "env.kwargs.kind": "continuous"}
    )
    whole = serial_pipeline(values, max_env_step=5 * 56, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=3 * 56, out_dir=tmp_path / "parts")
    assert same_weights(resume(tmp_path / "parts", 5 * 56).modules, whole.modules)


@pytest.mark.parametrize("name", ["maddpg", "masac", "hasac"])
def test_an_actor_of_ones_own_is_trained_and_acts_through_tanh(tmp_path, name):
    def make(spec):
        return nn.ModuleList(nn.Linear(3, width) for width in (1, 1, 2))

    model = make(None)
    start = copy.deepcopy(model)
    values = brief(name, {"policy.obs_norm": False})
    serial_pipeline(values, env_fn=Aiming, model=model, max_env_step=112, out_dir=tmp_path)
    assert not any(map(same_weights, start, model))
    cue = np.float32([0, 1, 0])
    action = load_actor(tmp_path, model=make).act({"c": cue})["c"]
    assert action == pytest.approx(model[2](torch.tensor(cue)).tanh().tolist(), abs=1e-6)
    assert math.isfinite(load_metrics(tmp_path)[-1]["policy_loss"])


def with_actions(space):
    return type("Spaced", (tasks.Task,), {"action_space": lambda self, agent: space})


@pytest.mark.parametrize(
    ("name", "settings", "arguments", "message"),
    [
        ("masac", {}, dict(env_fn=with_actions(spaces.Box(0, np.inf, (1,)))), "is unbounded"),
        (
            "matd3",
            {},
            dict(env_fn=with_actions(spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]))),
            "discrete part",
        ),
        ("hasac", {"policy.share_params": True}, {}, "cannot share parameters"),
        ("masac", {"policy.learn.target_entropy": 0.8}, {}, "has 0.693 when it acts uniformly"),
        ("masac", {"policy.learn.target_entropy_ratio": 0.5}, {}, "no agent has discrete actions"),
        ("masac", UTILITIES, {}, "'critic_utilities' is set but unused, because no agent has discrete"),
        (
            "masac",
            {"policy.learn.auto_alpha": False, "policy.learn.target_entropy": 0},
            {},
            "auto_alpha is false",
        ),
        (
            "masac",
            {"policy.learn.value_ceiling": True, "policy.learn.discount_factor": 1},
            {},
            "discount_factor is 1",
        ),
        ("maddpg", {"policy.learn.noise_range.max": 0.1}, {}, "noise_sigma is 0"),
        ("maddpg", {"policy.collect.unroll_len": 4}, {}, "no network is recurrent"),
        ("maddpg", {"policy.model.type": "havac"}, {}, "policy.model.type=maqac"),
        ("mappo", {"policy.model.type": "maqac"}, {}, "policy.model.type=havac"),
        ("masac", {}, dict(model=HAVAC(3, 9, 3, 3)), "values the joint action"),
    ],
)
def test_refusals(tmp_path, name, settings, arguments, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(config(name, settings), out_dir=tmp_path, **{"env_fn": Aiming} | arguments)
