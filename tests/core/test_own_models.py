"""A user's own modules, through `model=` and the registries."""

import pytest
import torch
from torch import nn

from ding_marl import ConfigError, evaluate, load_actor, load_metrics, resume, serial_pipeline
from ding_marl.model import HAVAC, ActorCritic, TeamNetwork
from ding_marl.registry import MIXER_REGISTRY, MODEL_REGISTRY
from tests import tasks
from tests.helpers import brief, same_weights

FAST = {
    "policy.learn.learning_rate": 0.02,
    "env.stop_value": 6,
    "policy.eval.every_steps": 256,
    "env.n_evaluator_episode": 20,
    "max_env_step": 8000,
}


def mlp(inputs=3, outputs=3):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


class Pooling(TeamNetwork):
    """Each agent sees its own observation and the team's mean."""

    def __init__(self, spec):
        super().__init__()
        (group,) = spec.groups
        self.layers = mlp(2 * group.observation.size, group.action.output_size)

    def forward(self, inputs, hidden):
        own = inputs.obs[0][0]
        return [self.layers(torch.cat([own, own.mean(2, keepdim=True).expand_as(own)], -1))], None


@MODEL_REGISTRY.register("test_linear")
def linear(spec, bias=True):
    return nn.Linear(spec.groups[0].observation.size, spec.groups[0].action.choices, bias)


@MIXER_REGISTRY.register("test_scaled_sum")
class ScaledSum(nn.Module):
    def __init__(self, agent_num, state_size, factor):
        super().__init__()
        self.factor = factor

    def forward(self, q, state):
        return self.factor * q.sum(-1)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("qmix", mlp),
        ("happo", mlp),
        ("ippo", lambda: nn.ModuleList([mlp(), mlp()])),
        ("mappo", lambda: ActorCritic(mlp(), mlp(6, 1))),
        ("happo", lambda: HAVAC(3, 6, 3, 2, encoder_hidden_size_list=[16], actor_head_layer_num=0)),
        ("vdn", lambda: Pooling),
        ("mappo", lambda: Pooling),
    ],
)
def test_a_model_of_ones_own_learns_and_loads(tmp_path, name, make):
    torch.manual_seed(0)
    model = make()
    policy = serial_pipeline(brief(name, FAST), model=model, env_fn=tasks.Task, out_dir=tmp_path)
    assert policy.model is model or isinstance(policy.model, model)
    assert evaluate(load_actor(tmp_path, model=make()), tasks.Task, 20).mean_return == 6
    with pytest.raises(ConfigError, match="`model=` again"):
        load_actor(tmp_path)
    with pytest.raises(ConfigError, match="`env_fn=` again"):
        resume(tmp_path, model=make())


def test_a_run_that_was_given_a_model_can_play_the_others(tmp_path):
    """Its agent earns 3 an episode, whatever the new team does with its own copy of the model."""
    old = tmp_path / "old"
    torch.manual_seed(0)
    serial_pipeline(brief("vdn", FAST), model=mlp(), env_fn=tasks.Task, out_dir=old)
    settings = brief("vdn", {"env.team": ["a"], "env.others": old, "max_env_step": 64})

    class PaidByTheOther(tasks.Task):
        def pay(self, agent, actions):
            return super().pay("b", actions)

    new = serial_pipeline(settings, model=mlp(), env_fn=PaidByTheOther, out_dir=tmp_path / "new")
    assert load_metrics(new.run_dir)[-1]["eval/mean_return"] == 3
    for actor in (new.actor(), load_actor(new.run_dir, model=mlp())):
        assert evaluate(actor, PaidByTheOther, 5).mean_return == 3
    with pytest.raises(ConfigError, match="env.others was trained with a `model`"):
        serial_pipeline(settings, env_fn=tasks.Task, out_dir=tmp_path / "none")
    (tmp_path / "others.py").write_text(
        "from ding_marl import load_actor\nfrom torch import nn\n"
        "model = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 3))\n"
        f"def make(): return load_actor({str(old)!r}, model=model)\n"
    )
    settings["env"]["others"] = f"{tmp_path / 'others.py'}:make"
    serial_pipeline(settings, env_fn=PaidByTheOther, out_dir=tmp_path / "advised")
    assert load_metrics(tmp_path / "advised")[-1]["eval/mean_return"] == 3


def test_registered_parts_take_their_options_and_need_not_be_given_again(tmp_path):
    settings = {
        "policy.model": {"type": "test_linear", "bias": False},
        "policy.mixer": {"type": "test_scaled_sum", "factor": 0.5},
    }
    policy = serial_pipeline(brief("qmix", settings), env_fn=tasks.Task, max_env_step=128, out_dir=tmp_path)
    assert (policy.model.bias, policy.online.mixer.factor) == (None, 0.5)
    assert same_weights(load_actor(tmp_path).network, policy.acting)


@pytest.mark.parametrize(
    ("name", "model", "words"),
    [
        ("qmix", mlp(4), "inputs of shape 3"),
        ("qmix", mlp(3, 5), "gave shape"),
        ("mappo", nn.GRU(3, 3), "TeamNetwork"),
        ("qmix", nn.Identity(), "no parameters"),
        ("qmix", HAVAC(3, 6, 3, 2), "no critic"),
        ("happo", HAVAC(3, 7, 3, 2), "global_obs_shape"),
        ("happo", Pooling, "separate parameters"),
        ("happo", nn.ModuleList([mlp()] * 2), "separate parameters"),
        ("hasac", nn.ModuleList([mlp()] * 2), "separate parameters"),
        ("hasac", Pooling, "separate parameters"),
        ("mappo", nn.ModuleList([mlp()]), "2 are needed"),
        ("mappo", ActorCritic(mlp(), mlp(3, 1)), "critic failed"),
        ("mappo", lambda spec: None, "returned a NoneType"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_training(tmp_path, name, model, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(brief(name), model=model, env_fn=tasks.Task, out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_edited_havac_trains_as_it_is(tmp_path):
    """One agent is a frozen partner; the other has a head of its own, and a hook on a layer."""
    model = HAVAC(3, 6, 3, 2, encoder_hidden_size_list=[8])
    partner, learner = model.agent_models
    partner.requires_grad_(False)
    learner.actor.head = nn.Linear(8, 3)
    nn.utils.spectral_norm(learner.actor.encoder.mlp[0])
    before = {name: parameter.clone() for name, parameter in model.named_parameters()}
    serial_pipeline(brief("happo"), model=model, env_fn=tasks.Task, max_env_step=64, out_dir=tmp_path)
    moved = {name for name, parameter in model.named_parameters() if not torch.equal(parameter, before[name])}
    assert moved == {name for name in before if name.startswith("agent_models.1.")}
