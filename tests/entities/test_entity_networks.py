"""What the networks that read sets compute."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from ding_marl import ConfigError, serial_pipeline
from ding_marl.model.kernels.sets import FusedSets
from ding_marl.model.mixers import AttentionMixer
from ding_marl.model.sets import MessagePassing, Pointer, SetAttention, SetEncoder
from ding_marl.model.shapes import Attention, InputShape, OutputShape, SetShape
from tests.entity_tasks import Jobs, Network, Rows, Secrets
from tests.helpers import brief


def random_case(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    heads, count = int(rng.integers(1, 4)), rng.integers(1, 4)
    style = Attention(heads * int(rng.integers(2, 20)), int(rng.integers(3)), heads)
    sets = [
        SetShape(str(k), int(rng.choice([1, 3, 7, 120])), int(rng.integers(1, 9)), kept=rng.random() < 0.5)
        for k in range(count)
    ]
    own, rows = int(rng.integers(4)), int(rng.choice([1, 5, 40 if max(s.count for s in sets) > 9 else 300]))
    pieces = [
        torch.cat([torch.randn(rows, s.count, s.width), torch.rand(rows, s.count, 1) < rng.random()], -1)
        for s in sets
    ]
    return SetAttention(sets, own, style), torch.cat(
        [*(p.flatten(1) for p in pieces), torch.randn(rows, own)], 1
    )


@pytest.mark.parametrize("seed", range(25))
def test_the_kernel_agrees_with_its_twin(seed):
    module, x = random_case(seed)
    x, weights = x.requires_grad_(), torch.randn(len(x), module.output_size)
    found = []
    for function in (FusedSets(module), module.plain):
        y = function(x)
        found.append([y, *torch.autograd.grad((y * weights).sum(), [x, *module.parameters()])])
    for place, (fused, plain) in enumerate(zip(*found)):
        wrong = ~((fused - plain).abs() <= 1e-4 * plain.abs().max().clamp(min=1))
        # Where two entities all but tie for a maximum, rounding decides whose input gets its gradient.
        assert wrong.sum() <= (4 if place == 1 else 0), place


def test_the_kernel_has_second_derivatives():
    module, x = random_case(3)
    found = []
    for function in (FusedSets(module), module.plain):
        first = torch.autograd.grad(function(x).square().sum(), module.layers[0].weight, create_graph=True)
        found.append(torch.autograd.grad(first[0].square().sum(), module.layers[1].weight)[0])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3 * float(found[1].abs().max()))


def test_the_twin_is_a_transformer_over_the_entities_that_are_present():
    torch.manual_seed(0)
    module = SetAttention([SetShape("a", 3, 1), SetShape("b", 1, 1)], 1, Attention(4, 1, 2))
    first, second, project, widen, narrow = module.layers
    x = second(first(torch.tensor([[7.0, 0, 0, 0, 0], [7, 2, 1, 0, 0], [7, 3, 1, 0, 0]])).relu())
    query, key, value = project(x).view(3, 3, 2, 2).permute(1, 2, 0, 3)
    x = x + functional.scaled_dot_product_attention(query, key, value).transpose(0, 1).flatten(1)
    x = x + narrow(widen(functional.layer_norm(x, (4,))).relu())
    expected = torch.cat([x[0], x[1:].mean(0), x[1:].amax(0), torch.zeros(8)])
    torch.testing.assert_close(module(torch.tensor([2.0, 1, 99, 0, 3, 1, 99, 0, 7])), expected)


def test_a_pointer_scores_each_choice_from_its_entity():
    sets = (
        SetShape("late", 1, 1, actions=range(4, 5), kept=True),
        SetShape("early", 3, 1, actions=range(1, 3), kept=True),
    )
    pointer = Pointer(sets, 4)
    assert pointer.head_shape(OutputShape((6,), 2)) == OutputShape((13,), 2)
    head = torch.tensor([2.0, 0, 0, 0, 100, 0, 2, 0, 0, 200, -1, -2, -3, 0.5])
    tokens = torch.tensor([1.0, 2, 0, 0, 3, 4, 0, 0, 5, 6, 0, 0, 7, 8, 0, 0])
    assert pointer(head, tokens).tolist() == [-1, 204, 206, -2, 101, -3, 0.5]


def test_a_node_hears_only_as_far_as_the_hops_reach():
    torch.manual_seed(0)
    layer = MessagePassing(SetShape("n", 20, 1), SetShape("e", 40, 2), Attention(hops=2))
    nodes, edges = torch.zeros(20, 2), torch.zeros(40, 3)
    nodes[:5], edges[:4] = 1, torch.tensor([[0, 1, 1], [2, 1, 1], [2, 3, 1], [3, 4, 1]])
    moved = nodes.clone()
    moved[0, 0] = 3
    changed = (layer(nodes, edges) - layer(moved, edges)).abs().amax(1) > 1e-7
    assert changed[:5].tolist() == [True, True, True, False, False]


def test_the_mixer_is_monotonic_and_takes_any_team_in_any_order():
    torch.manual_seed(0)
    mixer = AttentionMixer(2, 5, 4)
    for count in (1, 2, 9):
        q, summary, tokens = (
            torch.randn(50, count, requires_grad=True),
            torch.randn(50, 5),
            torch.randn(50, count, 4),
        )
        value, order = mixer(q, torch.cat([summary, tokens.flatten(1)], 1)), torch.randperm(count)
        assert (torch.autograd.grad(value.sum(), q)[0] >= 0).all()
        torch.testing.assert_close(
            mixer(q[:, order], torch.cat([summary, tokens[:, order].flatten(1)], 1)), value
        )


def test_weights_do_not_depend_on_how_many_entities_there_are():
    def shapes(count):
        sets = (SetShape("a", count, 3, kept=True),)
        return {k: v.shape for k, v in SetEncoder(InputShape(4 * count + 2, (), sets)).state_dict().items()}

    assert shapes(1) == shapes(50)


def scores(actor, observations):
    actor.reset()
    actor.act(observations)
    return actor._player.outputs[0][0].copy()


def trained(tmp_path, policy, env_fn, settings=None):
    return serial_pipeline(brief(policy, settings), env_fn=env_fn, max_env_step=128, out_dir=tmp_path)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("policy", ["qmix", "mappo", "masac"])
def test_neither_order_nor_padding_changes_an_output(tmp_path, policy, fused):
    settings = {"env.entities.rows.present": 0}
    actor, rng = (
        (run := trained(tmp_path, policy, lambda: Rows(6), settings)).actor(),
        np.random.default_rng(0),
    )
    if fused:
        run.backend.accelerate(actor.network)
    for seed in range(20):
        seen = Rows(6).reset(seed)[0]
        junk = Rows(6, junk=rng.normal(size=4) * 10.0 ** rng.integers(9)).reset(seed)[0]
        shuffled = {agent: rng.permutation(table) for agent, table in junk.items()}
        np.testing.assert_allclose(scores(actor, shuffled), scores(actor, seen), atol=1e-5)
    assert np.abs(scores(actor, Rows(6).reset(99)[0]) - scores(actor, seen)).max() > 1e-4


def test_scores_follow_their_entities_when_those_are_shuffled(tmp_path):
    actor, rng = trained(tmp_path, "qmix", Jobs).actor(), np.random.default_rng(0)
    for seed in range(20):
        seen = Jobs().reset(seed)[0]
        own = seen["worker_0"]
        order = rng.permutation(len(own["jobs"]))
        shuffled = seen | {"worker_0": own | {"jobs": tuple(own["jobs"][k] for k in order)}}
        before, after = scores(actor, seen)[0], scores(actor, shuffled)[0]
        np.testing.assert_allclose(after[: 1 + len(order)], before[[0, *(1 + order)]], atol=1e-5)


def test_a_graphs_nodes_and_edges_may_come_in_any_order(tmp_path):
    actor, rng = trained(tmp_path, "vdn", Network, {"env.max_entities": 8}).actor(), np.random.default_rng(0)
    for seed in range(20):
        seen = Network().reset(seed)[0]
        nodes, edges, links = seen["a"]
        order, edge_order = rng.permutation(len(nodes)), rng.permutation(len(edges))
        shuffled = nodes[order], edges[edge_order], order.argsort()[links[edge_order]]
        np.testing.assert_allclose(scores(actor, seen | {"a": shuffled}), scores(actor, seen), atol=1e-5)


TALK = {"policy.model.communication": "attention"}


def heard(actor, seen):
    """[N, N] whether the output of a row's agent depends on what a column's sees."""
    before = scores(actor, seen)
    return np.array(
        [np.abs(scores(actor, seen | {agent: seen[agent] * 0.5}) - before).max(1) > 1e-7 for agent in seen]
    ).T.tolist()


def test_an_agent_hears_only_the_neighbours_that_are_listed(tmp_path):
    listed = {"agent_0": ["agent_1"], "agent_2": ["agent_*"]}
    settings = TALK | {"env.env_id": "mpe/simple_spread", "policy.model.neighbours": listed}
    seen = dict(zip(("agent_0", "agent_1", "agent_2"), np.random.default_rng(0).normal(size=(3, 18))))
    actor = trained(tmp_path, "qmix", None, settings).actor()
    assert heard(actor, seen) == [[True, True, False], [False, True, False], [True, True, True]]
    del seen["agent_1"]  # so it has left
    assert np.array(heard(actor, seen))[[0, 2]].tolist() == [[True, False], [True, True]]


def test_an_agent_hears_only_the_neighbours_that_it_sees(tmp_path):
    settings = TALK | {
        "env.env_id": "smax/3m",
        "policy.model.neighbours": "allies",
        "policy.entities.use": True,
    }
    actor, views = trained(tmp_path, "qmix", None, settings).actor(), np.random.default_rng(0).random((3, 75))
    views[0, 13] = views[1, 0] = views[1, 13] = views[2, 0] = 0  # an ally with no health is not seen
    seen = {f"ally_{k}": view for k, view in enumerate(views)}
    with pytest.warns(UserWarning, match="action masks"):
        assert heard(actor, seen) == [[True, True, False], [False, True, False], [False, True, True]]


@pytest.mark.parametrize(
    ("policy", "settings", "words"),
    [
        ("happo", TALK, "With policy.model.communication, use mappo"),
        ("masac", TALK, "cannot use policy.model.communication"),
        ("qmix", TALK | {"policy.model.neighbours": {"a": ["c"]}}, "names 'c', but the team is"),
        ("qmix", TALK | {"policy.model.neighbours": "allies"}, r"reads the sets \[\]"),
        ("qmix", {"policy.model.neighbours": "allies"}, "communication is not set"),
        ("qmix", {"policy.mixer.type": "attention"}, "Set policy.entities.use=true"),
        ("qmix", {"policy.entities.width": 16}, "'width' is set but unused"),
        ("qmix", {"policy.entities.use": True, "policy.entities.heads": 5}, "does not divide"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, policy, settings, words):
    with pytest.raises(ConfigError, match=words):
        trained(tmp_path, policy, Secrets, settings)


def test_a_model_of_the_users_gets_flat_rows(tmp_path):
    values = brief("vdn", {"env.entities.rows.present": 0})
    arguments = dict(env_fn=Rows, model=torch.nn.Linear(20, 3), max_env_step=64)
    assert not serial_pipeline(values, **arguments, out_dir=tmp_path / "flat").spec.has_entities
    with pytest.raises(ConfigError, match="needs the built-in models"):
        serial_pipeline(brief("vdn", {"policy.entities.use": True}), **arguments, out_dir=tmp_path / "no")
