"""An exported team against the library's own actor."""

import functools
import json
import pickle
import runpy
import shutil
import subprocess
import sys

import deployment_tasks as tasks
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn
from typer.testing import CliRunner

from ding_marl import ConfigError, load_actor
from ding_marl.cli import app
from ding_marl.deploy import export_graph
from ding_marl.deploy.export import export
from ding_marl.exploration import GaussianNoise, Sampling, SquashedSampling
from ding_marl.policy import Actor

LSTM, FEED_FORWARD = dict(lstm_type="lstm"), dict(use_lstm=False)
SMALL_Q, SMALL = dict(hidden_size_list=[16]), dict(encoder_hidden_size_list=[16])
EPSILON = dict(eps=dict(start=0.9, end=0.1, decay=400))
SOFT_Q = dict(exploration=dict(type="soft_q", temperature=0.05))
# An export takes seconds, so each policy carries several of the other cases.
CASES = {
    "qmix": (tasks.masked_pair, dict(last_action=True, other=EPSILON)),
    "iql": (tasks.unequal_turns, dict(last_action=True, share_params=True, model=LSTM | SMALL_Q)),
    "vdn": (tasks.tuple_team, dict(model=FEED_FORWARD | SMALL_Q, other=SOFT_Q)),
    "happo": (tasks.mixed_actions, dict(model=SMALL)),
    "mappo": (tasks.cameras, dict(model=FEED_FORWARD | SMALL)),
    "ippo": (tasks.one_agent, dict(model=LSTM | SMALL)),
    "mat": (tasks.masked_pair, dict(model=dict(n_embd=8), learn=dict(learning_rate=0.03))),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A policy's name to a folder with `run`, `team.onnx` and `team.py`."""

    @functools.cache
    def make(policy):
        folder, (env, options) = tmp_path_factory.mktemp(policy), CASES[policy]
        tasks.train(folder / "run", env, policy, **options)
        words = ["export", str(folder / "run"), str(folder / "team.onnx")]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.stdout.splitlines()[-2:] == [str(folder / "team.onnx"), str(folder / "team.py")]
        return folder

    return make


def standalone(script):
    return runpy.run_path(str(script))["Actor"]()


def play(actor, env, deterministic=True):
    """Two episodes: at each step the arguments of `act`, its answer, and the memory after it."""
    steps = []
    for episode in range(2):
        actor.reset(seed=episode)
        observations, infos = env.reset(seed=episode)
        for _ in range(tasks.LENGTH):
            actions = actor.act(observations, infos, deterministic=deterministic)
            memory = actor.memory
            steps.append((observations, infos, actions, memory.copy()))
            observations, *_, infos = env.step(actions)
    return steps


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(
    "policy",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in ("mat", "iql", "ippo"))) for name in CASES],
)
def test_same_actions_and_memory_as_the_actor(exported, policy, deterministic):
    folder, env = exported(policy), CASES[policy][0]
    ours = play(standalone(folder / "team.py"), env(), deterministic)
    assert_same(ours, play(load_actor(folder / "run"), env(), deterministic))
    if not deterministic:
        with pytest.raises(AssertionError):
            assert_same(ours, play(standalone(folder / "team.py"), env()))


WITHOUT_THE_LIBRARY = """
import pickle, sys
sys.modules.update(dict.fromkeys(["torch", "ding_marl", "gymnasium", "onnx"]))  # importing these now fails
from team import Actor

actor, answers = Actor(), []
for episode in pickle.load(sys.stdin.buffer):
    actor.reset()
    answers += [(actor.act(observations, infos), actor.memory) for observations, infos in episode]
pickle.dump(answers, sys.stdout.buffer)
"""


def test_a_recurrent_masked_team_plays_without_the_library(exported, tmp_path):
    """Case R6."""
    folder = exported("qmix")
    for name in ("team.onnx", "team.py"):
        shutil.copy(folder / name, tmp_path)
    steps = play(load_actor(folder / "run"), tasks.masked_pair())
    asked = [step[:2] for step in steps]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_LIBRARY],
        input=pickle.dumps([asked[: tasks.LENGTH], asked[tasks.LENGTH :]]),
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    answers = pickle.loads(done.stdout)
    assert_same(answers, [step[2:] for step in steps])
    assert len(answers) == 20 and list(answers[0][0]) == tasks.ODD_NAMES and answers[0][1].any()


def test_a_waiting_agent_keeps_its_memory(exported):
    actor = standalone(exported("iql") / "team.py")
    before = actor.memory
    for _, _, actions, memory in play(actor, tasks.unequal_turns())[: tasks.LENGTH]:
        moved = [actor.spec.agents[place] for place in np.flatnonzero((memory != before).any(-1))]
        assert moved == list(actions) and len(moved) == 1
        before = memory


def test_the_graph_alone_takes_a_batch_and_obeys_masks(exported):
    contents = (exported("qmix") / "team.onnx").read_bytes()
    onnx.checker.check_model(contents, full_check=True)
    assert b"acting.py" not in contents
    session = onnxruntime.InferenceSession(contents)  # from bytes, so there can be no second file
    assert {value.name: value.shape for value in session.get_inputs() + session.get_outputs()} == {
        "obs_0": ["batch", 2, 3],
        "mask_0": ["batch", 2, 5],
        "acts": ["batch", 2],
        "memory": ["batch", 2, 69],
        "action_0": ["batch", 2, 1],
        "output_0": ["batch", 2, 5],
        "next_memory": ["batch", 2, 69],
    }
    about = json.loads(session.get_modelmeta().custom_metadata_map["team"])
    assert about["spec"]["groups"][0]["agents"] == tasks.ODD_NAMES
    only = np.arange(10).reshape(5, 2) % 5
    inputs = {
        "obs_0": np.full((5, 2, 3), 100, np.float32),
        "mask_0": np.eye(5, dtype=bool)[only],
        "acts": np.ones((5, 2), bool),
        "memory": np.zeros((5, 2, 69), np.float32),
    }
    actions, memory = session.run(["action_0", "next_memory"], inputs)
    np.testing.assert_array_equal(actions[..., 0], only)
    np.testing.assert_array_equal(memory[..., 64:], inputs["mask_0"])


def test_a_given_action_is_taken_and_informs_only_later_agents(exported):
    session = onnxruntime.InferenceSession((exported("mat") / "team.onnx").read_bytes())
    inputs = {
        "obs_0": np.full((3, 2, 3), 100, np.float32),
        "mask_0": np.ones((3, 2, 5), bool),
        "acts": np.ones((3, 2), bool),
        "memory": np.zeros((3, 2, 8), np.float32),
        "given": np.array([[True, False], [True, False], [True, True]]),
        "given_action_0": np.array([[0, 0], [3, 0], [3, 1]])[..., None],
    }
    actions, output = session.run(["action_0", "output_0"], inputs)
    np.testing.assert_array_equal(
        actions[..., 0], [[0, output[0, 1].argmax()], [3, output[1, 1].argmax()], [3, 1]]
    )
    np.testing.assert_allclose(output[0, 0], output[1, 0], atol=1e-6)
    np.testing.assert_allclose(output[1], output[2], atol=1e-6)
    assert np.abs(output[0, 1] - output[1, 1]).max() > 1e-4


def test_the_standalone_actor_names_bad_input(exported):
    actor = standalone(exported("iql") / "team.py")
    with pytest.raises(ValueError, match=r"Agent 'scout'.*shape \(4,\)"):
        actor.act({"scout": np.zeros(4)})
    with pytest.warns(UserWarning, match="masks from `infos`"):
        actor.act({"scout": np.zeros(3)})


def test_the_two_files_are_renamed_together(exported, tmp_path):
    script = shutil.copy(exported("vdn") / "team.py", tmp_path / "pilot.py")
    with pytest.raises(FileNotFoundError, match="pilot.onnx"):
        standalone(script)
    shutil.copy(exported("qmix") / "team.onnx", tmp_path / "pilot.onnx")
    with pytest.raises(ValueError, match="another team"):
        standalone(script)
    shutil.copy(exported("vdn") / "team.onnx", tmp_path / "pilot.onnx")
    assert len(standalone(script).act([np.zeros(3)] * 2)) == 2


class Own(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.layer, self.twist = nn.Linear(3, 2), torch.sin

    def forward(self, x):
        return self.twist(self.layer(x))


@pytest.fixture(scope="module")
def own_policy(tmp_path_factory):
    return tasks.train(tmp_path_factory.mktemp("own") / "run", tasks.one_agent, "mappo", Own)


@pytest.fixture(scope="module")
def own_graph(own_policy, tmp_path_factory):
    """Made once, since it takes seconds and does not depend on the exploration."""
    with torch.inference_mode():
        return export(own_policy.actor(), tmp_path_factory.mktemp("graph") / "team.onnx").graph.read_bytes()


def twisted(policy, twist):
    actor = policy.actor()
    next(module for module in actor.network.modules() if isinstance(module, Own)).twist = twist
    return actor


def test_a_module_of_ones_own(own_policy, exported, tmp_path):
    with pytest.raises(ConfigError, match="pass `model=` again"):
        export(own_policy.run_dir, tmp_path / "team.onnx")
    for name in ("team.onnx", "team.py"):  # an earlier export is replaced
        shutil.copy(exported("vdn") / name, tmp_path)
    written = export(own_policy.run_dir, tmp_path / "team.onnx", "latest", Own)
    assert_same(
        play(standalone(written.script), tasks.one_agent()), play(own_policy.actor(), tasks.one_agent())
    )
    assert sorted(tmp_path.iterdir()) == [written.graph, written.script]


@pytest.mark.parametrize(
    "exploration", [SquashedSampling(), GaussianNoise(0.3, 200), GaussianNoise(0.3, 201)]
)
def test_the_noise_of_off_policy_actors_is_imitated(
    own_policy, own_graph, tmp_path, monkeypatch, exploration
):
    monkeypatch.setattr(export_graph, "make_graph", lambda *_: own_graph)
    actor = Actor(own_policy.actor().network, exploration, own_policy.env_options, 200)
    team = standalone(export(actor, tmp_path / "team.onnx").script)
    assert_same(play(team, tasks.one_agent(), False), play(actor, tasks.one_agent(), False))


def test_an_exploration_of_ones_own_is_not_imitated(own_policy, own_graph, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(export_graph, "make_graph", lambda *_: own_graph)

    class Bold(Sampling):
        def spread(self, mean, log_sigma, rng):
            return 2 * mean

    actor = Actor(own_policy.actor().network, Bold(), own_policy.env_options, 0)
    team = standalone(export(actor, str(tmp_path / "team.onnx")).script)
    assert "Bold is not exported" in capsys.readouterr().err
    assert spaces.Box(-2, 2, (2,)).contains(team.act(np.zeros(3)))
    with pytest.raises(ValueError, match="Bold.*deterministic=True"):
        team.act(np.zeros(3), deterministic=False)


@pytest.mark.parametrize(
    ("twist", "message"),
    [
        (lambda x: x + np.random.default_rng().normal(), "output_0 differs"),
        (lambda x: x if x.sum() > 0 else -x, "could not turn this model into ONNX"),
    ],
    ids=["noise frozen into the graph", "branch on a value"],
)
def test_a_failed_export_leaves_the_earlier_one(own_policy, exported, tmp_path, twist, message):
    for name in ("team.onnx", "team.py"):
        shutil.copy(exported("vdn") / name, tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ConfigError, match=message):
        export(twisted(own_policy, twist), tmp_path / "team.onnx")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("factor", "message"), [(1.1, "differs from the team's"), (float("nan"), "training has diverged")]
)
def test_the_check_notices_other_weights(exported, factor, message):
    folder = exported("qmix")
    acting = load_actor(folder / "run").network
    assert export_graph.check_graph(folder / "team.onnx", acting) < 1e-5
    next(acting.parameters()).data *= factor
    with pytest.raises(ConfigError, match=message):
        export_graph.check_graph(folder / "team.onnx", acting)


def test_a_users_file_is_never_replaced(own_policy, exported, tmp_path):
    edited = (exported("vdn") / "team.py").read_bytes() + b"MINE = 1\n"
    for contents in (b"MINE = 1\n", b"", b"\xff\xfe", edited):
        (tmp_path / "team.py").write_bytes(contents)
        with pytest.raises(ConfigError, match="would replace .*team.py"):
            export(own_policy.actor(), tmp_path / "team.onnx")
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [contents]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("team.pt", "End its name with .onnx"),
        ("team.ONNX", "lower case"),
        ("nowhere/team.onnx", "folder does not exist"),
        ("random.onnx", "would hide Python's module 'random'"),
    ],
)
def test_a_bad_name_is_refused(own_policy, tmp_path, name, message):
    with pytest.raises(ConfigError, match=message):
        export(own_policy.actor(), tmp_path / name)


def test_bad_arguments_are_refused(own_policy, tmp_path):
    with pytest.raises(ConfigError, match=r"policy\.actor\(\)"):
        export(own_policy, tmp_path / "team.onnx")
    with pytest.raises(ConfigError, match="leave them out"):
        export(own_policy.actor(), tmp_path / "team.onnx", which="latest")


def test_a_missing_package_names_the_extra(own_policy, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConfigError, match=r"ding-marl\[export\]"):
        export(own_policy.actor(), tmp_path / "team.onnx")
