import pytest
import torch
from torch import nn

from ding_marl import ConfigError
from ding_marl.model import HAVAC, HAVACAgent, QMixer, RNNLayer, VDNMixer
from ding_marl.model.layers import GaussianHead
from ding_marl.model.shapes import OutputShape

MODES = ("compute_actor", "compute_critic", "compute_actor_critic")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("seed", range(10))
def test_the_mixer_is_monotonic_in_every_agent(seed):
    torch.manual_seed(seed)
    mixer = QMixer(agent_num=seed + 1, state_size=4)
    for parameter in mixer.parameters():
        nn.init.normal_(parameter)
    q, state = (10 * torch.randn(5, 20, seed + 1)).requires_grad_(), torch.randn(5, 20, 4)
    value = mixer(q, state)
    (slope,) = torch.autograd.grad(value.sum(), q)
    assert (slope >= 0).all() and slope.max() > 0
    assert (mixer(q + torch.rand_like(q), state) >= value - 1e-3).all()
    assert not torch.allclose(mixer(q * 0, state), mixer(q * 0, state + 1))  # the bias follows the state


def test_vdn_is_the_sum():
    assert VDNMixer(3, 0)(torch.tensor([[[1.0, 2, 4]]]), None).tolist() == [[7]]


@pytest.mark.parametrize("kind", ["gru", "lstm"])
class TestRNNLayer:
    def test_equals_torch_on_each_episode_of_a_sequence(self, kind):
        layer, x = RNNLayer(kind, 4, 5), torch.randn(7, 2, 4)
        reset = torch.zeros(7, 2, dtype=torch.bool)
        reset[3, 0] = True
        output, _ = layer(x, None, reset)
        torch.testing.assert_close(output[:, 0], torch.cat([layer.rnn(x[:3, 0])[0], layer.rnn(x[3:, 0])[0]]))
        torch.testing.assert_close(output[:, 1], layer.rnn(x[:, 1])[0])

    def test_stepping_equals_one_call(self, kind):
        layer, x, state = RNNLayer(kind, 5, 5, res_link=True), torch.randn(6, 2, 3, 5), None
        whole, states = layer(x)
        with torch.inference_mode():
            for t in range(6):
                output, (state,) = layer(x[t : t + 1], state)
                torch.testing.assert_close((output[0], state), (whole[t], states[t]))

    def test_a_held_step_leaves_no_trace(self, kind):
        layer, x = RNNLayer(kind, 4, 5), torch.randn(3, 1, 4)
        output, _ = layer(x, hold=torch.tensor([[False], [True], [False]]))
        torch.testing.assert_close(output[[0, 2]], layer(x[[0, 2]])[0])
        torch.testing.assert_close(output[1], layer(x[:2])[0][1])

    def test_the_residual_link_adds_the_input(self, kind):
        plain, linked, x = RNNLayer(kind, 4, 4), RNNLayer(kind, 4, 4, res_link=True), torch.randn(3, 2, 4)
        linked.load_state_dict(plain.state_dict())
        torch.testing.assert_close(linked(x)[0], plain(x)[0] + x)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("recurrent", [None, "gru", "lstm"])
def test_havac_on_a_sequence_equals_havac_step_by_step(mode, recurrent):
    model = HAVAC(
        [3, (2, 9, 9)],
        7,
        [4, 2],
        2,
        bool(recurrent),
        recurrent or "gru",
        action_space=["discrete", "continuous"],
    )
    for agent, shape in enumerate([(3,), (2, 9, 9)]):
        obs = dict(agent_state=torch.randn(4, 2, *shape), global_state=torch.randn(4, 2, 7))
        whole, states = model(agent, dict(obs=obs), mode), {}
        keys = ([["logit"], ["mu", "sigma"]][agent] if "actor" in mode else []) + (
            ["value"] if "critic" in mode else []
        )
        for t in range(4):
            step = model(
                agent, dict(obs={name: x[t] for name, x in obs.items()}, **states), mode, inference=True
            )
            torch.testing.assert_close([step[key] for key in keys], [whole[key][t] for key in keys])
            for role in [role for role in ("actor", "critic") if role in mode]:
                states[f"{role}_prev_state"] = step[f"{role}_next_state"]
                if recurrent:
                    torch.testing.assert_close(step[f"{role}_next_state"], whole[f"{role}_hidden_state"][t])


def test_havac_masks_without_touching_its_input():
    mask = torch.tensor([[1.0, 0, 1], [0, 0, 0]])
    inputs = dict(obs=dict(agent_state=torch.randn(2, 4), action_mask=mask.clone()))
    probabilities = HAVAC(4, 4, 3, 1)(0, inputs, "compute_actor", inference=True)["logit"].softmax(-1)
    assert probabilities[0, 1] == 0 and probabilities.isfinite().all()
    assert torch.equal(inputs["obs"]["action_mask"], mask)


@pytest.mark.parametrize(
    "change",
    [
        dict(use_lstm=False),
        dict(lstm_type="lstm"),
        dict(encoder_hidden_size_list=[8, 8]),
        dict(actor_head_hidden_size=8),
        dict(actor_head_layer_num=0),
        dict(critic_head_hidden_size=8),
        dict(critic_head_layer_num=2),
        dict(activation=nn.Tanh()),
        dict(norm_type="LN"),
        dict(sigma_type="happo"),
        dict(bound_type="tanh"),
        dict(res_link=True),
    ],
    ids=lambda change: next(iter(change)),
)
def test_every_havac_argument_takes_effect_in_every_agent(change):
    inputs = dict(obs=dict(agent_state=100 * torch.randn(2, 3, 4), global_state=torch.randn(2, 3, 5)))

    def outputs(**arguments):
        torch.manual_seed(1)
        model = HAVAC(4, 5, 2, 3, action_space="continuous", **dict(use_lstm=True) | arguments)
        results = [model(agent, inputs, "compute_actor_critic") for agent in range(3)]
        return [torch.cat([result[key].flatten() for key in ("mu", "sigma", "value")]) for result in results]

    assert not any(map(torch.equal, outputs(), outputs(**change)))


def test_havac_agents_share_nothing_unless_asked():
    def count(model):
        return len(list(model.parameters()))

    assert count(HAVAC(4, 5, 2, 3, equal_init=True)) == 3 * count(HAVAC(4, 5, 2, 1))
    assert count(HAVAC(4, 5, 2, 3, shared_actors=[[0, 1, 2]], shared_critics=[[0, 1, 2]])) == count(
        HAVAC(4, 5, 2, 1)
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (dict(action_shape=[2, 2]), "2 entries for 3 agents"),
        (dict(norm_type="BN"), "LN"),
        (dict(action_space="hybrid"), "continuous"),
    ],
)
def test_havac_refuses_bad_arguments(arguments, words):
    with pytest.raises(ConfigError, match=words):
        HAVAC(**dict(agent_obs_shape=4, global_obs_shape=5, action_shape=2, agent_num=3) | arguments)


def test_a_deviation_pushed_past_its_bound_can_come_back():
    spread = GaussianHead(OutputShape((), 1))
    spread.raw_sigma.data.fill_(3)
    log_sigma = spread(torch.zeros(1))[1]
    assert (log_sigma.item(), torch.autograd.grad(log_sigma, spread.raw_sigma)[0].item()) == (0, 1)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_di_engines_call_of_the_recurrent_layer(kind):
    layer, x = RNNLayer(kind, 4, 5), torch.randn(6, 3, 4)
    expected, last = layer.rnn(x)
    whole = layer(x, [None] * 3)
    assert whole.keys() == {"output", "next_state", "hidden_state"}
    torch.testing.assert_close(
        [whole["output"], layer(x, None)["output"], layer(x, None, False)["output"]], [expected] * 3
    )
    torch.testing.assert_close(whole["next_state"][2]["h"], (last if kind == "gru" else last[0])[:, 2:])
    for state in (None, [None] * 3):
        for t in range(6):
            step = layer(x[t], state, inference=True)
            assert step.keys() == {"output", "next_state"}
            torch.testing.assert_close(step["output"], expected[t])
            state = step["next_state"]
    state[1] = None  # one episode ends
    again = layer(x[0], state, True)["output"]
    assert torch.allclose(again[1], expected[0, 1], atol=1e-6) and not torch.allclose(
        again[0], expected[0, 0]
    )
    with pytest.raises(ConfigError, match="2 states for a batch of 3"):
        layer(x, [None] * 2)


def test_di_engines_calls_of_havac():
    assert HAVAC.mode == HAVACAgent.mode == list(MODES)
    agent = HAVACAgent(agent_obs_shape=4, global_obs_shape=[7], action_shape=3, use_lstm=True)
    obs = dict(agent_state=torch.randn(5, 2, 4), global_state=torch.randn(5, 2, 7), action_mask=None)
    inputs = dict(obs=obs, actor_prev_state=[None] * 2, critic_prev_state=[None] * 2)
    both, plain = agent.compute_actor_critic(inputs), agent(dict(obs=obs), "compute_actor_critic")
    assert (
        both["logit"].shape == (5, 2, 3)
        and both["value"].shape == (5, 2)
        and len(both["actor_next_state"]) == 2
    )
    torch.testing.assert_close(
        [agent.compute_actor(inputs)["logit"], agent.compute_critic(inputs)["value"], both["logit"]],
        [plain["logit"], plain["value"], plain["logit"]],
    )
    for t in range(5):
        step = agent.compute_actor(inputs | dict(obs=dict(agent_state=obs["agent_state"][t])), inference=True)
        torch.testing.assert_close(step["logit"], both["logit"][t])
        inputs["actor_prev_state"] = step["next_state"]
    rebuilt = HAVACAgent(agent.actor, agent.critic, agent.output)
    torch.testing.assert_close(rebuilt(dict(obs=obs), "compute_critic")["value"], both["value"])
