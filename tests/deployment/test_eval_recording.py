"""`ding-marl eval` with --video, with --trace, and on another environment."""

import csv
import json
import sys

import deployment_tasks as tasks
import imageio.v3 as imageio
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

from ding_marl import ConfigError, evaluate, load_actor
from ding_marl.cli import app
from ding_marl.deploy import recording
from ding_marl.envs.episodes import episode_seeds

MPE2 = "mpe2.simple_spread_v4:parallel_env"


def run_eval(*words):
    result = CliRunner().invoke(app, ["eval", *map(str, words), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def read_video(path):
    return np.stack(list(imageio.imiter(path)))[..., :3]


@pytest.fixture(scope="module")
def spread_run(tmp_path_factory):
    return tasks.train(tmp_path_factory.mktemp("spread") / "run", "mpe/simple_spread", "mappo").run_dir


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("compiled.gif", ["env.time_limit=5"]),
        ("compiled.mp4", ["env.time_limit=5"]),
        ("real.mp4", ["--env", MPE2, "env.time_limit=5"]),
        ("cartpole.gif", ["--actor", "random", "--env", "CartPole-v1", "env.time_limit=5"]),
    ],
)
def test_a_video_shows_the_first_episode_moving(spread_run, tmp_path, name, words):
    """Case R5."""
    result = run_eval(spread_run, *words, "--episodes", 2, "--video", tmp_path / name)
    frames = read_video(tmp_path / name).astype(int)
    assert result["lengths"] == [5, 5]
    # A GIF merges equal frames, and in these tasks an action first moves things one step later.
    assert len(frames) == 6 or (name.endswith(".gif") and len(frames) == 5)
    assert np.ptp(frames[0]) > 100 and np.abs(frames[-1] - frames[0]).max() > 50
    assert result["returns"] == pytest.approx(run_eval(spread_run, *words, "--episodes", 2)["returns"])


@pytest.mark.parametrize("name", ["lamp.gif", "lamp.MP4"])
def test_a_video_holds_the_rendered_frames_in_order(tmp_path, name):
    evaluate("random", tasks.Lamp, 2, video=tmp_path / name)
    frames = read_video(tmp_path / name)
    assert frames.shape == (tasks.LENGTH + 1, 34, 48, 3)
    np.testing.assert_allclose(frames.mean((1, 2, 3)), np.linspace(0, 255, tasks.LENGTH + 1), atol=4)


def test_a_video_that_is_cut_short_says_so(tmp_path, monkeypatch, capsys):
    for most, cut in ((tasks.LENGTH + 1, False), (4, True)):
        monkeypatch.setattr(recording, "_MOST_FRAMES", most)
        evaluate("random", tasks.Lamp, 2, video=tmp_path / "lamp.gif")
        assert len(read_video(tmp_path / "lamp.gif")) == most
        assert (f"stops after {most} frames" in capsys.readouterr().err) == cut


@pytest.mark.parametrize(
    "env",
    [tasks.masked_pair, tasks.one_agent, lambda: tasks.Lamp()],
    ids=["no render method", "render raises", "no render_mode"],
)
def test_an_environment_that_cannot_render_is_an_error(tmp_path, env):
    """Case R5."""
    with pytest.raises(ConfigError, match="cannot render a video.*render_mode='rgb_array'"):
        evaluate("random", env, 1, video=tmp_path / "none.gif")
    assert not list(tmp_path.iterdir())


def test_bad_outputs_are_refused(tmp_path, monkeypatch):
    (tmp_path / "folder.csv").mkdir()
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    for option, name, message in [
        ("video", "a.avi", "End its name with .gif or .mp4"),
        ("video", "a.mp4", r"ding-marl\[video\]"),
        ("trace", "nowhere/a.csv", "folder does not exist"),
        ("trace", "folder.csv", "it is a folder"),
    ]:
        with pytest.raises(ConfigError, match=message):
            evaluate("random", tasks.Lamp, 1, **{option: tmp_path / name})


def action_cells(agent, action):
    if isinstance(action, dict):
        return {f"action/{agent}/force/0": action["force"][0], f"action/{agent}/grip": action["grip"]}
    if np.ndim(action):
        return {f"action/{agent}/{index}": value for index, value in enumerate(action)}
    return {f"action/{agent}": action}


@pytest.mark.parametrize("make", [tasks.unequal_turns, tasks.mixed_actions, tasks.masked_pair])
def test_a_trace_agrees_with_a_replay(tmp_path, make):
    run = tasks.train(tmp_path / "run", make, "ippo").run_dir
    result = run_eval(run, "--episodes", 2, "--seed", 3, "--trace", tmp_path / "trace.csv")
    with (tmp_path / "trace.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    kinds = [name.partition("/")[0] for name in rows[0]]
    assert kinds == sorted(kinds, key=["episode", "step", "team_reward", "action", "reward", "info"].index)

    actor, env, expected = load_actor(run), make(), []
    for episode, seed in enumerate(episode_seeds(3, 2)):
        actor.reset()
        observations, infos = env.reset(seed=seed)
        for step in range(tasks.LENGTH):
            actions = actor.act(observations, infos)
            observations, rewards, _, _, infos = env.step(actions)
            row = {"episode": episode, "step": step, "team_reward": sum(rewards.values())}
            row |= {f"reward/{agent}": rewards.get(agent, 0) for agent in env.possible_agents}
            for agent, action in actions.items():
                row |= action_cells(agent, action)
            expected.append(row | {"info/fuel": 1 - (step + 1) / 16})
    for row, wanted in zip(rows, expected, strict=True):
        assert {name: float(cell) for name, cell in row.items() if cell} == pytest.approx(wanted, abs=1e-5)
    assert sum(result["returns"]) == pytest.approx(sum(row["team_reward"] for row in expected))


def test_a_team_plays_another_environment_with_the_same_spaces(spread_run):
    from mpe2 import simple_spread_v4

    actor, env, returns = load_actor(spread_run), simple_spread_v4.parallel_env(), []
    for seed in episode_seeds(0, 2):
        actor.reset()
        (observations, _), total = env.reset(seed=int(seed)), 0.0
        while env.agents:
            observations, rewards, *_ = env.step(actor.act(observations))
            total += sum(rewards.values())
        returns.append(total)
    assert run_eval(spread_run, "--env", MPE2, "--episodes", 2)["returns"] == pytest.approx(returns)


def test_other_agents_or_spaces_are_refused(spread_run):
    with pytest.raises(
        ConfigError, match=r"has an agent 'agent_0', but the environment has only \['agent'\]"
    ):
        run_eval(spread_run, "--env", "CartPole-v1")
    with pytest.raises(ConfigError, match=r"Box\(18\).* in the trained team, but .*Box\(24\).*same spaces"):
        run_eval(spread_run, "--env", MPE2, "env.kwargs.N=4")
    wider = (spaces.Box(-np.inf, np.inf, (18,)), spaces.Discrete(6))
    with pytest.raises(ConfigError, match=r"Discrete\(5\) in the trained team, but .*Discrete\(6\)"):
        evaluate(load_actor(spread_run), lambda: tasks.Team({f"agent_{i}": wider for i in range(3)}))
