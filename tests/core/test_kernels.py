"""Each fused path against its plain twin."""

import copy
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch

from ding_marl import load_actor, load_metrics, resume, serial_pipeline
from ding_marl.envs import jit_cache
from ding_marl.model import HAVAC, QMixer, TeamInput
from ding_marl.model.backend import Backend
from ding_marl.model.kernels import fuse, jit
from ding_marl.model.kernels.ppo_loss import categorical_ppo_loss
from ding_marl.model.layers import MLP, Embedding, Encoder
from ding_marl.model.maqac import JointCritics, MAQACOptions
from ding_marl.model.shapes import InputShape
from ding_marl.model.team import AgentNetworks, AgentSlice
from ding_marl.policy.on_policy.base import ActorSamples, ppo_loss
from ding_marl.policy.parts.optimizer import Optimizer
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.distributions import squashed_draw
from ding_marl.rl.normalizers import Standardizer, ValueNormalizer
from ding_marl.rl.returns import lambda_returns, n_step_returns
from dizoo.games.envs.matrix import MatrixGame
from tests import tasks
from tests.helpers import POLICIES, brief, command, rollouts, same_weights
from tests.learning.test_matrix import BUILT_IN, Errands

SPREAD = {"env.env_id": "mpe/simple_spread"}


def assert_twins_agree(plain, call, *inputs, second_order=False):
    fused = copy.deepcopy(plain)
    fuse(fused)
    assert fused.fused is not None
    Backend.make_plain(undone := copy.deepcopy(fused))
    assert not any(getattr(each, "fused", None) for each in undone.modules())
    results = []
    for module in (plain, fused):
        output, *others = call(module)
        sources, weights = (
            [*inputs, *module.parameters()],
            torch.linspace(-1, 2, output.numel()).view_as(output),
        )
        gradients = torch.autograd.grad(
            (output * weights).square().mean(), sources, create_graph=second_order
        )
        if second_order:
            gradients = torch.autograd.grad(sum(each.square().sum() for each in gradients), sources)
        with torch.no_grad():
            results.append([output, *others, *gradients, *call(module)])
    for ours, theirs in zip(*results, strict=True):
        if ours is not None:
            torch.testing.assert_close(theirs, ours, rtol=1e-3, atol=2e-5 * ours.abs().max().item() + 1e-9)


@pytest.mark.parametrize("norm", [None, "LN"])
@pytest.mark.parametrize(("batch", "used"), [(2, 11), (30, 1), (30, 7), (100, 11)])
def test_steps_that_begin_with_no_memory_and_end_with_no_gradient(norm, batch, used):
    torch.manual_seed(0)
    actor = HAVAC(5, 1, 3, 3, True, encoder_hidden_size_list=[64], norm_type=norm).agent_models[0].actor
    team = AgentNetworks([actor], [AgentSlice(0, slice(0, 3), slice(0, 3), False)])
    inputs = TeamInput(
        [[torch.randn(12, batch, 3, 5)]], torch.ones(12, batch, 3, dtype=torch.bool), None, None
    )
    counted = torch.arange(12)[:, None] < torch.linspace(0, used, batch)  # episodes of many lengths
    hidden = torch.zeros(batch, 3, team.hidden_size)
    assert_twins_agree(team, lambda module: [module(inputs, hidden)[0][0] * counted[..., None, None]])


@pytest.mark.parametrize("seed", range(12))
def test_mlps_of_odd_shapes(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    sizes = rng.integers(1, 70, rng.integers(2, 5)).tolist()
    mlp = MLP(sizes, [None, 1, 7][seed % 3], ["relu", "tanh"][seed % 2], "LN" if seed % 5 > 2 else None)
    for parameter in mlp.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    x = torch.randn(*[(), (1,), (241,), (3, 1009)][seed % 4], sizes[0], requires_grad=True)
    assert_twins_agree(mlp, lambda module: [module(x)], x, second_order=seed > 8)


@pytest.mark.parametrize("norm", [None, "LN"])
def test_widths_at_which_zeros_are_passed_over(norm):
    torch.manual_seed(0)
    mlp, x = MLP([64, 128, 96, 64, 37, 192], 64, "relu", norm), torch.randn(77, 64, requires_grad=True)
    assert_twins_agree(mlp, lambda module: [module(x)], x)


@pytest.mark.parametrize("outputs", [1, 2, 5, 6, 7])
@pytest.mark.parametrize("rows", [1, 65, 1001])
def test_few_outputs_of_a_wide_layer(outputs, rows):
    torch.manual_seed(0)
    mlp, x = MLP([128, outputs, 64], outputs, "tanh"), torch.randn(rows, 128, requires_grad=True)
    assert_twins_agree(mlp, lambda module: [module(x)], x)


@pytest.mark.parametrize("sizes", [[], [128], [7, 64]])
def test_an_encoder_and_its_head_as_one_stack(sizes):
    torch.manual_seed(0)
    parts = [torch.randn(33, 9, requires_grad=True), torch.randn(33, 2, 5, 5, requires_grad=True)]
    encoder = Encoder(InputShape(9, ((2, 5, 5),)), sizes)
    embedding = Embedding(encoder, MLP([encoder.output_size], 64))
    assert_twins_agree(embedding, lambda module: [module(parts)], *parts)
    fuse(embedding)
    assert torch.equal(embedding[:1](parts), encoder(parts))


@pytest.mark.parametrize("seed", range(24))
def test_teams_of_odd_shapes_with_resets_and_holds(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    length, batch, agents, features, width = (int(rng.integers(1, most)) for most in (30, 60, 5, 20, 70))
    shared, continuous, recurrent, residual = (rng.random(4) < [0.5, 0.3, 0.8, 0.5]).tolist()
    havac = HAVAC(
        features + shared * agents,
        1,
        3,
        agents,
        recurrent,
        encoder_hidden_size_list=[9, width],
        res_link=residual,
        actor_head_layer_num=seed % 2,
        action_space="continuous" if continuous else "discrete",
        activation="tanh" if seed % 3 else "relu",
        norm_type="LN" if seed % 4 == 1 else None,
    )
    for parameter in havac.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    spans = [slice(0, agents)] if shared else [slice(i, i + 1) for i in range(agents)]
    team = AgentNetworks(
        [havac.agent_models[span.start].actor for span in spans],
        [AgentSlice(0, span, span, shared) for span in spans],
    )
    x, hidden = (
        torch.randn(length, batch, agents, features, requires_grad=True),
        torch.randn(batch, agents, team.hidden_size),
    )
    reset, hold = (
        torch.rand(shape) < 0.3 if rng.random() < 0.7 else None for shape in (x.shape[:2], x.shape[:3])
    )

    def call(module):
        (output,), states = module(TeamInput([[x]], None, reset, hold), hidden)
        return output, states

    assert_twins_agree(team, call, x, second_order=seed > 20)


@pytest.mark.parametrize("seed", range(6))
def test_mixers_of_odd_shapes(seed):
    torch.manual_seed(seed)
    agents, leading = 1 + 2 * seed, [(1, 1), (7, 33), (5,)][seed % 3]
    q = (torch.randn(*leading, agents) * 4.0 ** (seed - 2)).requires_grad_()
    state = torch.randn(*leading, 6, requires_grad=True)
    mixer = QMixer(agents, 6, 1 + 9 * seed, 5)
    assert_twins_agree(mixer, lambda module: [module(q, state)], q, state, second_order=seed in (1, 2))


@pytest.mark.parametrize("recurrent", [False, True])
def test_several_critics_of_one_state(recurrent):
    critics = [agent.critic for agent in HAVAC(2, 5, 2, 3, recurrent).agent_models]
    for parameter in torch.nn.ModuleList(critics).parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    team = AgentNetworks(critics, [AgentSlice(0, slice(0, 1), slice(k, k + 1)) for k in range(3)])
    x, hidden = torch.randn(4, 6, 1, 5, requires_grad=True), torch.randn(6, 3, team.hidden_size)
    assert_twins_agree(team, lambda module: module(TeamInput([[x]], None, None, None), hidden)[0], x)


def test_tanh_is_accurate_everywhere_and_nan_comes_through():
    mlp = MLP([1, 1], None, "tanh")
    mlp[0].weight.data, mlp[0].bias.data = torch.ones(1, 1), torch.zeros(1)
    fuse(mlp)
    x = torch.cat([torch.linspace(-12, 12, 20001), torch.tensor([1e-20, 1e30, -torch.inf, torch.nan])])[
        :, None
    ]
    torch.testing.assert_close(mlp(x), x.tanh(), atol=1e-6, rtol=0, equal_nan=True)


def test_weights_that_are_not_contiguous_are_read_and_stepped_as_they_are():
    plain = MLP([5, 5], 2)
    plain[0].weight.data = plain[0].weight.data.T
    fused, x = copy.deepcopy(plain), torch.randn(7, 5)
    fuse(fused)
    for module, backend in ((plain, None), (fused, Backend(False, True))):
        Optimizer(module.parameters(), 0.1, 1.0, backend=backend).step(module(x).square().mean())
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())


@pytest.mark.parametrize("clip", [None, 0.5, 1e3])
def test_adams_step_is_pytorchs(clip):
    torch.manual_seed(0)
    ours, x = torch.nn.Sequential(torch.nn.Linear(7, 33), torch.nn.Linear(33, 1)), torch.randn(20, 9, 7)
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(ours.parameters(), 0.02, clip, backend=Backend(False, True))
    reference = torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)
    for rows in x:
        reference.zero_grad()
        (theirs(rows) - 1).square().sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip or 1e9)
        reference.step()
        assert optimizer.step((ours(rows) - 1).square().sum(), 0.5) == pytest.approx(norm.item(), rel=1e-4)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("robust", [False, True])
def test_a_standardizers_updates(robust):
    torch.manual_seed(0)
    plain = Standardizer((5,))
    plain.robust = robust
    fused = copy.deepcopy(plain)
    fuse(fused)
    for step, rows in enumerate((40, 1, 300, 17, 64, 9)):
        values = torch.randn(rows, 5) * torch.tensor([1, 0, 1e-4, 1e3, 1]) + torch.tensor([0, 0.1, 0, 0, 1e4])
        values[0, 0] += 1e4 * (step == 3)
        for each in (plain, fused):
            each.update(values)
        torch.testing.assert_close(
            *(dict(each.named_buffers()) for each in (fused, plain)), rtol=1e-4, atol=1e-7
        )


def test_what_is_not_covered_runs_plainly():
    mlp, other = MLP([3, 4], 2), MLP([3, 4], 2, "gelu")
    fuse(torch.nn.ModuleList([mlp, other]))
    assert other.fused is None
    with pytest.raises(RuntimeError, match="3 input features, got 5"):
        mlp(torch.zeros(2, 5))
    assert mlp(torch.zeros(0, 3)).shape == (0, 2)
    assert mlp.double()(torch.zeros(2, 3).double()).dtype == torch.float64


@pytest.mark.parametrize("seed", range(8))
def test_the_ppo_loss(seed):
    torch.manual_seed(seed)
    shape, choices = (3, 1 + 13 * seed, 2), 1 + seed
    logits, action = torch.randn(*shape, choices, requires_grad=True), torch.randint(choices, (*shape, 1))
    mask = (torch.rand(logits.shape) < 0.7).scatter(-1, action, True) if seed % 2 else None
    others = (action, -2 * torch.rand(shape), torch.randn(shape), torch.rand(shape) < 0.8 * (seed != 3))
    samples = ActorSamples(None, None, [mask], [action], *others[1:])
    groups = MatrixGame(1, np.zeros((choices, choices))).spec.groups

    def plain():
        return ppo_loss([logits], samples, groups, 0.2, 0.3)

    results = []
    for loss, metrics in (
        plain(),
        categorical_ppo_loss(logits, mask, others, 0.2, torch.tensor(0.3), lambda: plain()[0]),
    ):
        (gradient,) = torch.autograd.grad(2 * loss, logits, retain_graph=True)
        (again,) = torch.autograd.grad(loss, logits, create_graph=True)
        results.append([loss, metrics, gradient, *torch.autograd.grad(again.square().sum(), logits)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "task"),
    [*zip(POLICIES, (tasks.Nested, tasks.Pictures, tasks.Nim, tasks.Steering, tasks.Mortal, tasks.Unequal))],
)
def test_a_fused_run_follows_a_plain_one(tmp_path, name, task):
    runs = [
        rollouts(brief(name, {"policy.fused": fused}), tmp_path / str(fused), 2, env_fn=task)
        for fused in (True, False)
    ]
    (fused, fused_batches), (plain, plain_batches) = runs
    assert fused.acting.network.fused is not None and plain.acting.network.fused is None
    torch.testing.assert_close(
        *([batches[1].output, batches[1].memory] for batches in (fused_batches, plain_batches)),
        atol=2e-3,
        rtol=0,
    )


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {}) for name in BUILT_IN), ("mappo", {"policy.critic": "per_agent"})]
)
def test_every_policys_first_update_is_the_same_on_both_paths(tmp_path, name, settings):
    kind, rows = POLICY_REGISTRY.get(name).action_kinds[0], []
    for fused in (True, False):
        task = {"env.kwargs.kind": kind, "policy.fused": fused}
        out_dir = tmp_path / str(fused)
        serial_pipeline(brief(name, task | settings), env_fn=Errands, max_env_step=64, out_dir=out_dir)
        rows.append({key: value for key, value in load_metrics(out_dir)[-1].items() if "/" not in key})
    assert rows[0] == pytest.approx(rows[1], rel=0.02, abs=1e-3) and rows[0]["train_iter"] > 0


@pytest.mark.parametrize("first", ["true", "false"])
def test_a_checkpoint_of_one_path_goes_on_in_the_other(tmp_path, first):
    policy = serial_pipeline(
        brief("happo", SPREAD | {"policy.fused": first}), max_env_step=64, out_dir=tmp_path
    )
    assert same_weights(load_actor(tmp_path).network, policy.acting)
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace(f"fused: {first}", f"fused: {first == 'false'}"))
    assert resume(tmp_path, 128).backend.fused != policy.backend.fused


def test_results_do_not_depend_on_the_number_of_threads(tmp_path):
    settings = SPREAD | {
        "env.collector_env_num": 64,
        "policy.collect.n_sample": 1600,
        "policy.learn.batch_size": 1600,
    }
    one, two = (
        serial_pipeline(
            brief("mappo", settings | {"threads": n}), max_env_step=3200, out_dir=tmp_path / str(n)
        )
        for n in (1, 2)
    )
    assert same_weights(one.modules, two.modules)


def test_kernels_compile_when_there_is_nowhere_to_cache(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert jit.kernel(lambda x: x + 1)(1) == 2


@pytest.mark.slow
def test_the_process_that_compiles_agrees_with_one_that_loads_the_cache(tmp_path):
    words = "train --env mpe/simple_spread --policy qmix policy.model.norm_type=LN --max-env-step 1300 --out"
    for name in ("cold", "warm"):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        assert command(*words.split(), tmp_path / name, env=variables).returncode == 0
    assert same_weights(*(load_actor(tmp_path / name, "latest").network for name in ("cold", "warm")))


@pytest.mark.parametrize("seed", range(6))
def test_returns_over_random_ends_and_waits(seed):
    torch.manual_seed(seed)
    length, faster = 1 + 3 * seed, Backend(False, True).faster
    reward, value = torch.randn(2, length, 40, 2)
    arguments = reward, value, *(torch.rand(length, 40, 2) < p for p in (0.1, 0.1, 0.6)), 0.9, seed % 3 / 2
    assert faster(lambda_returns) is not lambda_returns
    torch.testing.assert_close(faster(lambda_returns)(*arguments), lambda_returns(*arguments))

    steps = torch.randint(1, length + 1, (40,))
    time = torch.arange(length)[:, None]
    terminated, start = (time == steps - 1) & (torch.rand(40) < 0.5), (torch.rand(40) * steps).long()
    arguments = (
        reward[..., 0],
        terminated,
        time < steps,
        torch.rand(length + 1, 40) < 0.6,
        start,
        0.9,
        1 + seed,
    )
    torch.testing.assert_close(faster(n_step_returns)(*arguments), n_step_returns(*arguments))


@pytest.mark.parametrize("second_order", [False, True])
def test_a_squashed_draw_within_and_past_its_bounds(second_order):
    torch.manual_seed(0)
    output = torch.randn(37, 2, 6) * torch.tensor([1, 3, 30, 1, 3, 15])
    normal, weights, results = torch.randn(37, 2, 3), torch.randn(37, 2, 3), []
    for draw in (squashed_draw, Backend(False, True).faster(squashed_draw)):
        action, entropy, _ = draw(output.requires_grad_(), None, (), normal[:0], normal)
        loss = (action * weights).sum() + (entropy * weights[..., 0]).sum()
        (gradient,) = torch.autograd.grad(loss, output, create_graph=second_order)
        results.append(
            [action, entropy, *(torch.autograd.grad(gradient.sum(), output) if second_order else [gradient])]
        )
    torch.testing.assert_close(*results, rtol=1e-4, atol=5e-5)
    assert results[1][0].abs().max() <= 1


@pytest.mark.parametrize("seed", range(6))
def test_critics_of_the_joint_action(seed):
    torch.manual_seed(seed)
    count, width, size = 1 + seed % 3, 9 + 13 * seed, 1 + 4 * seed
    options = MAQACOptions(
        critic_head_hidden_size=width,
        critic_head_layer_num=1 + seed % 2,
        norm_type="LN" if seed > 3 else None,
    )
    critics = JointCritics(InputShape(3, ()), size, count, options, True)
    del critics.encoders
    features, action = (
        torch.randn(count, 23, width, requires_grad=True),
        torch.randn(23, size, requires_grad=True),
    )
    assert_twins_agree(
        critics, lambda each: [each(features, action)], features, action, second_order=seed == 3
    )


def test_normalisers_scale_and_update_as_their_twins_do():
    torch.manual_seed(0)
    plain = torch.nn.ModuleList([Standardizer((19,), limit=2), ValueNormalizer(3, 0.9)])
    fused, results = copy.deepcopy(plain), []
    fuse(fused)
    values, mask = 5 * torch.randn(3, 4, 7, 19) + 2, torch.rand(3, 4, 7, 3) < torch.tensor([0, 0.5, 1])
    for inputs, targets in (plain, fused):
        inputs.shift += 1
        inputs.scale /= 3
        for own, counted in zip(values, mask):
            targets.update(own[..., :3], counted)
        results.append([inputs(values), targets.state_dict()])
    torch.testing.assert_close(*results)
    assert torch.equal(results[0][0], results[1][0]) and results[1][0].max() == 2


@pytest.mark.skipif(numba.version_info.short > jit_cache._LATEST_TESTED, reason="loaded in the usual way")
def test_a_warm_run_does_not_start_the_compiler(tmp_path):
    program = (
        "import sys; from ding_marl import serial_pipeline\n"
        "config = {'env': {'env_id': 'mpe/simple_spread'}, 'policy': {'type': 'qmix'}, 'plan': False}\n"
        "policy = serial_pipeline(config, max_env_step=2000, out_dir=sys.argv[1])\n"
        "print('numba.np.arraymath' in sys.modules)"
    )
    runs = [[sys.executable, "-c", program, tmp_path / name] for name in ("first", "second")]
    said = [subprocess.run(run, capture_output=True, text=True, check=True) for run in runs]
    assert said[1].stdout == "False\n" and "slower" not in said[1].stderr


def test_a_users_cached_function_may_need_the_rest_of_numba(tmp_path):
    (tmp_path / "own.py").write_text(
        "from ding_marl.envs.compiled import compiled\n"
        "@compiled\ndef same(n):\n    return hash('a' * n) == hash('aa')\n"
    )
    run = [sys.executable, "-c", "import own; print(own.same(2), len(own.same.stats.cache_hits))"]
    said = [subprocess.check_output(run, cwd=tmp_path, text=True) for _ in range(2)]
    assert said == ["True 0\n", "True 1\n"]


def test_compiled_tasks_can_be_debugged_as_plain_python():
    run = [sys.executable, "-c", "import dizoo.mpe.envs.spread"]
    assert subprocess.run(run, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}).returncode == 0
