"""Algorithms of one's own: the contract of a policy, and the families' hooks."""

import time

import pytest
import torch
from torch import nn

from ding_marl import ConfigError, RunError, evaluate, load_metrics, resume, serial_pipeline
from ding_marl.config import option
from ding_marl.exploration import EpsilonGreedy, EpsilonOptions
from ding_marl.model import TeamInput
from ding_marl.policy import QMIX, Behavior, OffPolicyOptions, Policy, Update, log_probs
from ding_marl.policy.on_policy.base import OnPolicy
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl import chosen_value, masked_mean
from tests import tasks
from tests.helpers import brief, rollouts
from tests.runs.test_resume import assert_same_state

ON_POLICY = ["mappo", "ippo", "happo", "hatrpo", "mat"]


@pytest.fixture
def variant(monkeypatch):
    """Registers, for one test, a subclass of a policy with these methods."""

    def register(base, **methods):
        POLICY_REGISTRY.names()
        parent = POLICY_REGISTRY.get(base) if isinstance(base, str) else base
        monkeypatch.setitem(POLICY_REGISTRY._entries, "variant", type("Variant", (parent,), methods))
        return parent

    return register


def with_critic(variant, base, reward, **methods):
    def build(self):
        behavior = parent.build(self)
        self.add_critic("second", reward)
        return behavior

    parent = variant(base, build=build, **methods)


class Bandit(Policy):
    """Each agent regresses its Q values on its next reward, from replayed episodes."""

    class Options(OffPolicyOptions):
        rate: float = option(0.02, "")

    action_kinds, own_rewards, default_n_sample = ("discrete",), True, 64

    def build(self):
        self.agents, self.seen = self.networks.actor("q"), torch.zeros(())
        self.add_optimizer("q", self.agents, self.options.rate)
        self.add_state("seen", self, "seen")
        return Behavior(self.agents, EpsilonGreedy(EpsilonOptions()))

    def update(self, batch):
        acts, self.seen = batch.observed.acts, self.seen + 1
        (q,), _ = self.agents(
            TeamInput(self.acting.normalize(batch.observed.obs), acts, None, None), batch.memory[0]
        )
        error = (
            chosen_value(q[:-1], batch.steps.action[0], self.spec.groups[0].action.branches)
            - batch.steps.reward
        )
        self.descend("q", masked_mean(error.square(), acts[:-1] & batch.steps.valid[..., None]))
        return Update({"seen": self.seen.item()})


def test_an_off_policy_algorithm_from_scratch_learns_and_resumes(tmp_path, variant):
    variant(Bandit)
    values = brief("variant", {"policy.model.type": "q_agent"})
    serial_pipeline(values, env_fn=tasks.Task, max_env_step=640, out_dir=tmp_path)
    policy = resume(tmp_path, 1280, env_fn=tasks.Task)
    assert policy.seen == 40 and evaluate(policy.actor(), tasks.Task, 20).mean_return == 6


def test_optimising_weights_that_no_checkpoint_would_hold_is_refused(tmp_path, variant):
    def build(self):
        self.add_optimizer("extra", nn.Linear(1, 1), 0.1)
        return QMIX.build(self)

    variant("qmix", build=build)
    with pytest.raises(ConfigError, match="optimiser 'extra'.*add_module"):
        serial_pipeline(brief("variant"), env_fn=tasks.Task, out_dir=tmp_path)


@pytest.mark.parametrize(
    ("extra", "notes"),
    [
        (nn.Linear(1, 1), 1),
        ([nn.Linear(1, 1)], 1),
        (nn.Parameter(torch.ones(1)), 1),
        (torch.optim.SGD([torch.ones(1)]), 1),
        (nn.Linear(1, 1).requires_grad_(False), 0),
    ],
)
def test_an_attribute_that_learns_and_is_not_saved_gets_a_note(tmp_path, variant, capsys, extra, notes):
    variant("qmix", build=lambda self: (setattr(self, "extra", extra), QMIX.build(self))[1])
    rollouts(brief("variant"), tmp_path, env_fn=tasks.Task)
    assert capsys.readouterr().err.count("No checkpoint holds the attribute") == notes


def test_a_feed_that_contradicts_the_options_is_refused(variant):
    with pytest.raises(ConfigError, match="extend OffPolicyOptions"):
        variant(Policy, off_policy=True)


@pytest.mark.parametrize("model", [None, nn.Linear(3, 3), lambda spec: nn.Linear(3, 3)])
def test_a_second_actor_has_weights_of_its_own(tmp_path, variant, model):
    def build(self):
        behavior = Bandit.build(self)
        self.add_module("second", self.networks.actor("q"))
        return behavior

    variant(Bandit, build=build)
    values = brief("variant", {"policy.model.type": "q_agent"})
    policy, _ = rollouts(values, tmp_path, env_fn=tasks.Task, model=model)
    assert set(policy.modules["second"].parameters()).isdisjoint(policy.agents.parameters())
    assert set(policy.model.parameters()) == set(policy.agents.parameters())


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda self: self.networks.critic(), r"actor\(\) before"),
        (lambda self: self.add_critic("early", print), r"super\(\).build\(\) before"),
        (lambda self: (OnPolicy.build(self), self.add_critic("a.b", print)), "no dot"),
    ],
)
def test_mistakes_in_build_are_named(tmp_path, variant, build, words):
    variant("mappo", build=build)
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(brief("variant"), env_fn=tasks.Task, out_dir=tmp_path)


def test_a_variants_loss_sees_the_critic_as_it_was_before_the_update(tmp_path, variant):
    sums = set()

    def actor_loss(self, outputs, samples, groups):
        time.sleep(0.005)  # lets any other thread run
        sums.add(sum(each.sum().item() for each in self.critic.parameters()))
        return parent.actor_loss(self, outputs, samples, groups)

    parent = variant("mappo", actor_loss=actor_loss)
    settings = {"threads": 2, "policy.fused": True, "policy.learn.epoch_per_collect": 8}
    rollouts(brief("variant", settings), tmp_path, env_fn=tasks.Task)
    assert len(sums) == 1


def test_the_fields_of_seen(tmp_path, variant):
    kept = []
    variant("qmix", loss=lambda self, seen, goal: (kept.append(seen), QMIX.loss(self, seen, goal))[1])
    rollouts(brief("variant"), tmp_path, env_fn=tasks.Mortal)
    seen = kept[0]
    assert seen.q[0].shape == (11, 32, 3, 3) and seen.then is seen.next
    assert torch.equal(seen.q_now[0][1:], seen.q_next[0][:-1]) and torch.equal(seen.q_now[0], seen.q[0][:-1])
    assert torch.equal(seen.next.acts, seen.batch.observed.acts[1:]) and seen.now.state[0].shape == (
        10,
        32,
        1,
        9,
    )


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x[..., 0], lambda x: x.mean(0, keepdim=True), lambda x: x.expand(-1, -1, 2), torch.flatten],
)
def test_a_loss_term_that_would_broadcast_is_refused(tmp_path, variant, spoil):
    """N12."""

    def loss(self, seen, goal):
        value, terms = QMIX.loss(self, seen, goal)
        return value, {"flat": spoil(terms["loss"])}

    variant("qmix", loss=loss)
    with pytest.raises(RunError, match="'flat' has shape"):
        rollouts(brief("variant"), tmp_path, env_fn=tasks.Task)


@pytest.mark.parametrize("base", ON_POLICY)
def test_actors_follow_a_further_critic_through_the_advantages_hook(tmp_path, variant, base):
    """It values the reward's opposite, so the team learns to earn nothing where chance earns 2."""

    def opposite(batch):
        return -(batch.steps.reward if base == "ippo" else batch.steps.team_reward)

    with_critic(variant, base, opposite, advantages=lambda self, batch, by_critic: by_critic["second"])
    settings = {"policy.learn.learning_rate": 0.005, "policy.collect.n_sample": 256, "log.every_steps": 256}
    policy = serial_pipeline(
        brief("variant", settings), env_fn=tasks.Task, max_env_step=3072, out_dir=tmp_path
    )
    first, *_, row = load_metrics(tmp_path)
    assert evaluate(policy.actor(), tasks.Task, 20).mean_return == 0 and row["train/mean_return"] < 1
    assert first["second/return_mean"] == pytest.approx(-first["return_mean"]) and first["return_mean"] > 0


@pytest.mark.parametrize("rollout_len", [1, 2, 5])
def test_in_turns_a_further_critic_of_the_reward_has_the_first_ones_targets(
    tmp_path, variant, monkeypatch, rollout_len
):
    """Each step also costs its agent's number, so what was paid while it waited must be held over."""

    class Toll(tasks.Nim):
        def step(self, action):
            self.rewards = dict.fromkeys(self.agents, 0)
            super().step(action)
            self.rewards = {agent: reward - len(agent) for agent, reward in self.rewards.items()}

    targets = {"reward": [], "second": []}
    monkeypatch.setattr(
        OnPolicy, "update_critic", lambda _, name, samples, rng: targets[name].append(samples.target)
    )
    with_critic(variant, "ippo", lambda batch: batch.steps.reward)
    settings = {
        "env.collector_env_num": 1,
        "policy.collect.n_sample": rollout_len,
        "policy.learn.value_norm": False,
        "policy.learn.discount_factor": 0,
    }
    rollouts(brief("variant", settings), tmp_path, 12, env_fn=Toll)
    assert min(each.min() for each in targets["reward"]) <= -10
    torch.testing.assert_close(targets["second"], targets["reward"])


def test_a_further_critic_resumes_exactly(tmp_path, variant):
    with_critic(
        variant, "happo", lambda batch: batch.steps.done, advantages=lambda _, __, by: sum(by.values())
    )
    values = brief("variant", {"env.env_id": "mpe/simple_spread"})
    serial_pipeline(values, max_env_step=192, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=64, out_dir=tmp_path / "cut")
    resume(tmp_path / "cut", 192)
    assert_same_state(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize("base", ON_POLICY)
def test_the_actors_descend_their_loss_hook(tmp_path, variant, base):
    def actor_loss(self, outputs, samples, groups):
        last = [torch.full_like(action, 2) for action in samples.action]
        return -masked_mean(log_probs(outputs, samples.mask, last, groups)[0], samples.counted)

    variant(base, actor_loss=actor_loss)
    _, batches = rollouts(
        brief("variant", {"policy.learn.learning_rate": 0.01}), tmp_path, 12, env_fn=tasks.Task
    )
    assert (batches[0].steps.action[0] == 2).mean() < 0.5 < 0.7 < (batches[-1].steps.action[0] == 2).mean()


def test_hooks_of_the_wrong_shape_are_refused(tmp_path, variant):
    variant("mappo", advantages=lambda self, batch, by_critic: by_critic["reward"][..., 0])
    with pytest.raises(RunError, match=r"advantages\(\) gave shape \(16, 4\)"):
        rollouts(brief("variant"), tmp_path / "a", env_fn=tasks.Task)
    with_critic(variant, "mappo", lambda batch: batch.steps.reward)
    with pytest.raises(RunError, match="critic 'second' has shape"):
        rollouts(brief("variant"), tmp_path / "b", env_fn=tasks.Task)
