"""A user's own critic, in every family that has one."""

import itertools

import pytest
import torch
from torch import nn

from ding_marl import ConfigError, evaluate, load_actor, load_metrics, resume, serial_pipeline
from ding_marl.data import tree
from ding_marl.model import HAVAC, ActorCritic, RNNLayer, TeamInput, TeamNetwork, WithLosses
from ding_marl.model.team import joint_action
from ding_marl.registry import MODEL_REGISTRY
from tests import tasks
from tests.helpers import brief, rollouts, same_weights, tensors
from tests.runs.test_resume import assert_same_state


@MODEL_REGISTRY.register("test_for_role")
def for_role(spec, role, width=32):
    return nn.Sequential(nn.Linear(role.input_size, width), nn.ReLU(), nn.Linear(width, role.output_size))


@MODEL_REGISTRY.register("test_team_critic")
class Reader(TeamNetwork):
    """Each agent's value, from its own observation, the state and any joint action."""

    def __init__(self, spec, role, memory=False):
        super().__init__()
        size = spec.groups[0].observation.size + role.state.vector + role.action_size
        self.first, self.last = nn.Linear(size, 32), nn.Linear(32, 1)
        self.rnn, self.hidden_size = (RNNLayer("gru", 32, 32, True), 32) if memory else (None, 0)

    def forward(self, inputs, hidden):
        own = inputs.obs[0][0]
        parts = [own, inputs.state[0], *([] if inputs.action is None else [inputs.action[:, :, None]])]
        x, states = (
            self.first(torch.cat([each.expand(*own.shape[:3], -1) for each in parts], -1)).relu(),
            None,
        )
        if self.rnn:
            x, states = self.rnn(
                x, hidden, None if inputs.reset is None else inputs.reset[..., None], inputs.hold
            )
        return WithLosses(([self.last(x)], states), {"size": 1e-4 * x.square().mean()})


@pytest.mark.parametrize("critic", ["test_for_role", "test_team_critic"])
@pytest.mark.parametrize("name", ["mappo", "ippo", "hatrpo", "coma", "masac", "hasac"])
def test_a_team_learns_from_a_critic_of_ones_own(tmp_path, name, critic):
    settings = {
        "policy.critic_model.type": critic,
        "policy.learn.learning_rate": 0.005,
        "policy.learn.discount_factor": 0.5,
        "env.n_evaluator_episode": 20,
        "env.stop_value": 6,
        "policy.eval.every_steps": 256,
    }
    policy = serial_pipeline(brief(name, settings), env_fn=tasks.Task, max_env_step=10_000, out_dir=tmp_path)
    assert any(isinstance(module, Reader) for module in policy.modules.modules()) == (
        critic == "test_team_critic"
    )
    assert ("auxiliary/size" in load_metrics(tmp_path)[-1]) == (critic == "test_team_critic")
    assert evaluate(load_actor(tmp_path), tasks.Task, 50).mean_return == 6


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("happo", {"policy.critic_model.memory": True}),
        ("coma", {}),
        ("matd3", {"env.kwargs.continuous_actions": True}),
    ],
)
def test_it_resumes_exactly(tmp_path, name, settings):
    values = brief(
        name, {"env.env_id": "mpe/simple_spread", "policy.critic_model.type": "test_team_critic"} | settings
    )
    serial_pipeline(values, max_env_step=192, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=64, out_dir=tmp_path / "cut")
    resume(tmp_path / "cut", 192)
    assert_same_state(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize("task", [tasks.Branches, tasks.Mortal])
def test_comas_counterfactual_values_are_the_critics_of_each_changed_action(tmp_path, task):
    policy, (batch,) = rollouts(
        brief("coma", {"policy.critic_model.type": "test_for_role"}), tmp_path, env_fn=task
    )
    batch, module = tensors(batch), policy.critic.critic.network.encoder.module
    seen = policy.critic_input(tree.index(batch.observed, slice(-1)), batch.memory[:-1], batch.steps.action)

    def value(action):
        return module(
            torch.cat([seen.state[0][:, :, 0], joint_action(policy.spec.groups, action, seen.acts)], -1)
        )

    for branch, values in zip(policy.critic.branches, policy.critic(seen), strict=True):
        for member, choice in itertools.product(*map(range, values.shape[2:])):
            changed, acts = [each.clone() for each in seen.action], seen.acts[:, :, branch.span][..., member]
            changed[branch.group][:, :, member, branch.column] = choice
            torch.testing.assert_close(values[..., member, choice][acts], value(changed)[..., 0][acts])
    torch.testing.assert_close(policy.critic.taken(seen)[..., -1:], value(seen.action))


def test_a_critic_of_the_joint_action_is_given_the_rows_that_were_packed(tmp_path):
    policy, (batch,) = rollouts(
        brief("masac", {"policy.critic_model.type": "test_team_critic"}), tmp_path, env_fn=tasks.Mortal
    )
    observed, critics = tensors(batch).observed, policy.critics
    state, action = policy.state(observed, observed.obs), torch.rand(17, 4, 9)
    features = (
        critics.encode(state, TeamInput(observed.obs, observed.acts, None, None))
        .flatten(0, 1)
        .transpose(0, 1)
    )
    values = critics(features, action.flatten(0, 1)).view(2, 17, 4)
    for value, critic in zip(values, critics.critics, strict=True):
        reader, own = critic.network.network, observed.obs[0][0]
        parts = [each.expand(17, 4, 3, -1) for each in (own, state[0], action[:, :, None])]
        each = reader.last(reader.first(torch.cat(parts, -1)).relu())[..., 0]
        torch.testing.assert_close(value, (each * observed.acts).sum(-1) / observed.acts.sum(-1))
    assert not torch.allclose(*values)


def test_twins_of_one_module_start_apart_and_the_usual_actor_can_stay(tmp_path):
    model = ActorCritic(None, nn.Linear(12, 1))
    policy, _ = rollouts(
        brief("masac", {"policy.learn.learning_starts": 999}), tmp_path, env_fn=tasks.Task, model=model
    )
    first, second = (critic.network.encoder.module for critic in policy.critics.critics)
    assert first is model.critic and not same_weights(first, second) and policy.model is model


def test_one_registered_model_serves_both_roles(tmp_path):
    policy, _ = rollouts(
        brief("mappo", {"policy.model": {"type": "test_for_role", "width": 5}}), tmp_path, env_fn=tasks.Task
    )
    sizes = [[tuple(p.shape) for p in half.parameters()][::2] for half in (policy.acting, policy.critic)]
    assert sizes == [[(5, 3), (3, 5)], [(5, 6), (1, 5)]]


@pytest.mark.parametrize(
    ("name", "section"),
    [
        ("mappo", {"type": "havac", "encoder_hidden_size_list": [7]}),
        ("coma", {"type": "coma", "critic_hidden_size_list": [7]}),
        ("masac", {"type": "maqac", "critic_encoder_hidden_size_list": [7]}),
    ],
)
def test_the_critic_beside_a_registered_actor_can_be_configured(tmp_path, name, section):
    settings = {"policy.model.type": "test_for_role", "policy.critic_model": section}
    policy, _ = rollouts(brief(name, settings), tmp_path, env_fn=tasks.Task)
    critic = policy.critics if name == "masac" else policy.critic
    assert (7,) in [parameter.shape for parameter in critic.parameters()]


def test_the_configs_registered_actor_stays_beside_a_given_critic(tmp_path):
    values = brief("mappo", {"policy.model": {"type": "test_for_role", "width": 5}})
    policy, _ = rollouts(values, tmp_path, env_fn=tasks.Task, model=ActorCritic(None, nn.Linear(6, 1)))
    assert [tuple(p.shape) for p in policy.acting.parameters()][::2] == [(5, 3), (3, 5)]


def test_a_registered_actor_that_borrows_built_in_options_shapes_its_critic_with_them(tmp_path):
    @MODEL_REGISTRY.register("test_borrowing")
    class Borrowing(nn.Linear):
        Options = HAVAC.Options

        def __init__(self, spec, **_):
            super().__init__(3, 3)

    section = {"type": "test_borrowing", "encoder_hidden_size_list": [7]}
    policy, _ = rollouts(brief("mappo", {"policy.model": section}), tmp_path, env_fn=tasks.Task)
    assert (7,) in [parameter.shape for parameter in policy.critic.parameters()]


@pytest.mark.parametrize("section", ["model", "critic_model"])
def test_either_section_turns_the_twin_off(tmp_path, section):
    settings = {"policy.critic_model.type": "maqac", f"policy.{section}.twin_critic": False}
    policy, _ = rollouts(brief("masac", settings), tmp_path, env_fn=tasks.Task)
    assert len(policy.critics.heads) == 1


class Fixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(12, 1))

    def forward(self, rows):
        return rows @ self.weight


@pytest.mark.parametrize(
    ("name", "section", "model", "words"),
    [
        ("qmix", {"type": "havac"}, None, "no critic"),
        ("mat", {"type": "havac"}, None, "no critic"),
        ("qmix", None, ActorCritic(nn.Linear(3, 3), nn.Linear(6, 1)), "no critic"),
        ("mappo", {"type": "maqac"}, None, "critic_model.type=havac"),
        ("mappo", {"type": "havac", "actor_head_layer_num": 1}, None, "builds no actor"),
        ("mappo", {"type": "havac"}, ActorCritic(None, nn.Linear(6, 1)), "Remove one"),
        ("masac", {"type": "test_team_critic", "memory": True}, None, "recurrent state"),
        ("masac", None, ActorCritic(None, nn.Linear(6, 1)), "inputs of shape 12"),
        ("masac", None, ActorCritic(None, Fixed()), "different weights"),
        ("coma", None, ActorCritic(None, nn.Linear(12, 3)), "gave shape"),
    ],
)
def test_a_critic_that_does_not_fit_is_refused(tmp_path, name, section, model, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(
            brief(name, {"policy.critic_model": section}),
            model=model,
            env_fn=tasks.Task,
            max_env_step=64,
            out_dir=tmp_path,
        )
