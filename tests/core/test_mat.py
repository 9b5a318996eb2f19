"""MAT acts agent by agent and learns in one pass. Both must be the same distribution."""

import copy
import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_marl import ConfigError, serial_pipeline
from ding_marl.data import tree
from ding_marl.envs import EnvSpec
from ding_marl.exploration import Sampling
from ding_marl.model import TeamInput
from ding_marl.model.mat import MultiAgentTransformer
from ding_marl.policy.acting import ActingNetwork, NetworkPlayer
from ding_marl.policy.on_policy.base import log_probs, log_ratios
from ding_marl.policy.on_policy.mat import MAT
from tests import tasks
from tests.helpers import brief, rollouts, same_weights, tensors

VECTOR = spaces.Box(-1, 1, (3,))
EQUAL = dict.fromkeys("abc", (VECTOR, spaces.Discrete(3)))
UNEQUAL = dict(
    a=(VECTOR, spaces.Discrete(4)),
    b=(spaces.Box(-1, 1, (5,)), spaces.Box(-1, 1, (2,))),
    c=(VECTOR, spaces.Discrete(4)),
    d=(spaces.Box(0, 1, (1, 6, 6)), spaces.MultiDiscrete([2, 3])),
    e=(VECTOR, spaces.Dict(grip=spaces.Discrete(2), force=spaces.Box(0, 1, (1,)))),
)


def team(agents, **keys):
    """A transformer with weights large enough for every input to matter, and its spec."""
    observations, actions = ({name: pair[side] for name, pair in agents.items()} for side in (0, 1))
    spec = EnvSpec.from_spaces(observations, actions, masked=True)
    torch.manual_seed(0)
    model = MultiAgentTransformer(spec, n_embd=12, **keys).requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    return model, spec


def random_step(spec, copies, rng, present=0.7):
    seen = spec.allocate(copies)
    for part in tree.arrays(seen.obs):
        part[:] = rng.standard_normal(part.shape)
    for group, mask in zip(spec.groups, seen.mask):
        if mask is not None:
            mask[:] = rng.random(mask.shape) < 0.7
            mask[~group.action.has_choice(mask)] = True
    seen.acts[:] = rng.random(seen.acts.shape) < present
    return seen


def in_parallel(model, seen, actions):
    """`seen` and `actions` are [T, B], from the start of an episode."""
    hidden = torch.zeros(*seen.acts.shape[1:], model.hidden_size)
    encoded, _ = model.encode(TeamInput(seen.obs, seen.acts, None, ~seen.acts), hidden)
    return model.decode(encoded, actions, seen.acts)


@pytest.mark.parametrize("agents", [EQUAL, UNEQUAL, dict(a=EQUAL["a"])], ids=["equal", "unequal", "alone"])
@pytest.mark.parametrize("keys", [dict(use_lstm=False), dict(n_block=2, n_head=3, lstm_type="lstm")])
def test_parallel_and_autoregressive_log_probabilities_agree(agents, keys):
    (model, spec), rng = team(agents, **keys), np.random.default_rng(0)
    player, steps = NetworkPlayer(ActingNetwork(spec, model, False), 20, Sampling()), []
    for _ in range(4):
        seen = random_step(spec, 20, rng)
        steps.append((seen, player.act(seen), player.outputs))
    seen, actions, outputs = tensors(tree.map_arrays(lambda *rows: np.stack(rows), *steps))
    one_by_one, _ = log_probs(outputs, seen.mask, actions, spec.groups)
    at_once, _ = log_probs(in_parallel(model, seen, actions), seen.mask, actions, spec.groups)
    torch.testing.assert_close(at_once[seen.acts], one_by_one[seen.acts], atol=1e-4, rtol=1e-4)
    assert one_by_one.min() > -50  # no illegal action was drawn


def test_joint_actions_are_drawn_as_often_as_the_parallel_pass_says():
    model, spec = team(EQUAL, use_lstm=False)
    seen = random_step(spec, 1, np.random.default_rng(1), present=1)
    player = NetworkPlayer(ActingNetwork(spec, model, False), 20_000, Sampling())
    (drawn,) = player.act(tree.index(seen, np.zeros(20_000, int)))
    joint = torch.tensor(list(itertools.product(range(3), repeat=3)))[None, ..., None]
    seen = tensors(tree.index(seen, np.zeros((1, 27), int)))
    probability = (
        log_probs(in_parallel(model, seen, [joint]), seen.mask, [joint], spec.groups)[0].sum(-1).exp()[0]
    )
    assert probability.sum().item() == pytest.approx(1)
    frequency = np.bincount(drawn[..., 0] @ [9, 3, 1], minlength=27) / 20_000
    np.testing.assert_allclose(frequency, probability, atol=0.012)


@pytest.mark.parametrize(
    ("changed", "absent", "moved"),
    [
        ("action", False, [False, False, True, True]),
        ("observation", False, [True, True, True, True]),
        ("action", True, [False] * 4),
        ("observation", True, [False] * 4),
    ],
)
def test_who_sees_the_second_agents_action_and_observation(changed, absent, moved):
    model, spec = team(dict.fromkeys("abcd", EQUAL["a"]), n_block=2)
    seen = tensors(tree.index(random_step(spec, 1, np.random.default_rng(0), present=1), None))
    seen.acts[..., 1], actions = not absent, [torch.zeros(1, 1, 4, 1, dtype=torch.int64)]
    (before,) = in_parallel(model, seen, actions)
    (actions[0] if changed == "action" else seen.obs[0][0])[:, :, 1] += 1
    (after,) = in_parallel(model, seen, actions)
    assert ((after - before).abs().amax(-1) > 1e-5).flatten().tolist() == moved


@pytest.mark.parametrize("task", [tasks.Ragged, tasks.Mortal, tasks.Steering, tasks.Nested, tasks.Nim])
def test_every_ratio_is_one_before_the_first_update(tmp_path, monkeypatch, task):
    """Case L2, and the values that are trained are those that gave the advantages."""
    gaps, original = [], MAT.learn_from

    def learn_from(policy, samples, valued):
        acts = samples.inputs.acts
        encoded, _ = policy.model.encode(samples.inputs, samples.hidden[0])
        outputs = policy.model.decode(encoded, samples.action, acts)
        value = (policy.critic.values(encoded, acts, valued.inputs[1]) * acts).sum(-1) / acts.sum(-1)
        gaps.append(log_ratios(outputs, samples, policy.spec.groups)[0].abs().max().item())
        gaps.append((value[..., None] - valued.old_value)[valued.counted].abs().max().item())
        original(policy, samples, valued)

    monkeypatch.setattr(MAT, "learn_from", learn_from)
    settings = {
        "env.time_limit_is_terminal": task is tasks.Mortal,
        "policy.collect": dict(unroll_len=4, n_sample=28),
        "policy.learn": dict(learning_rate=0.02, epoch_per_collect=1),
    }
    rollouts(brief("mat", settings), tmp_path, 4, env_fn=task)
    assert len(gaps) == 8 and np.max(gaps) < 1e-3


def test_a_truncated_episode_bootstraps_from_its_final_observation(tmp_path, monkeypatch):
    monkeypatch.setattr(MAT, "learn_from", lambda *_: None)
    settings = {"policy.obs_norm": False, "policy.learn.value_norm": False, "policy.collect.n_sample": 12}
    policy, batches = rollouts(brief("mat", settings), tmp_path, 4, env_fn=tasks.Ragged)
    batches = tensors(batches)
    with torch.no_grad():
        values = [
            policy.critic.estimate(b, b.observed.obs, policy.acting.normalize).next_value for b in batches
        ]
    obs, following, done, next_value = (
        torch.cat(parts)
        for parts in zip(
            *[
                (b.observed.obs[0][0][:-1], b.next_observed().obs[0][0], b.steps.done, v)
                for b, v in zip(batches, values)
            ]
        )
    )
    for b in range(4):
        for start, end in itertools.pairwise([0, *(done[:, b].nonzero()[:, 0] + 1).tolist()]):
            seen = torch.cat([obs[start:end, b], following[end - 1 : end, b]])[:, None]
            acts = torch.ones(seen.shape[:3], dtype=torch.bool)
            encoded, _ = policy.model.encode(TeamInput([[seen]], acts, None, None), torch.zeros(1, 2, 64))
            expected = policy.critic.values(encoded, acts, None).mean(-1)
            torch.testing.assert_close(next_value[start:end, b], expected[1:], atol=1e-5, rtol=1e-4)


def test_junk_in_a_dead_agents_slot_changes_nothing(tmp_path):
    policy, (batch,) = rollouts(brief("mat"), tmp_path, env_fn=tasks.Mortal)
    twin, clean, dirty = copy.deepcopy(policy), tensors(batch), tensors(batch)
    dead = ~dirty.observed.alive
    dirty.observed.obs[0][0][dead], dirty.observed.mask[0][dead] = 1e4, False
    dirty.steps.action[0][dead[:-1]] = 2
    assert dead.any()
    assert policy.update(clean).metrics == twin.update(dirty).metrics
    assert same_weights(policy.modules, twin.modules)


@pytest.mark.parametrize(
    ("name", "settings", "model", "message"),
    [
        ("mat", {"policy.share_params": False}, None, "one network for the whole team"),
        ("mat", {"policy.model.n_head": 5}, None, "does not divide"),
        ("mat", {"policy.model.type": "havac"}, None, "cannot use the model 'havac'"),
        ("mat", {"policy.critic": "per_agent"}, None, "Unknown or unused key"),
        ("mat", {"policy.learn.critic_learning_rate": 0.1}, None, "Unknown or unused key"),
        ("mat", {}, nn.Linear(3, 3), "cannot use a model of your own"),
        ("mappo", {"policy.model.type": "mat"}, None, "policy.model.type=havac"),
    ],
)
def test_what_it_cannot_use_is_refused(tmp_path, name, settings, model, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(brief(name, settings), env_fn=tasks.Task, model=model, out_dir=tmp_path)
