"""What a sweep would train, and what it refuses. Nothing is trained here."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest

from ding_marl import ConfigError, sweep
from ding_marl.studies.sweep.plan import plan_runs
from ding_marl.studies.sweep.words import parse_seeds, parse_sweep
from tests.core.test_switching import pair

CART = {"env": {"env_id": "CartPole-v1"}, "policy": {"type": "mappo"}}
RATE = "policy.learn.learning_rate"


def folders(configs, grid=None, seeds=None):
    return [run.path.as_posix() for run in plan_runs(configs, grid, seeds, Path())]


def test_configs_times_grid_times_seeds():
    runs = plan_runs([CART, "two_step_qmix"], {RATE: np.array([0.1, 0.2]), "threads": 2}, [4, 7], Path())
    names = [f"{name}_learning_rate={rate}" for name in ("mappo", "two_step_qmix") for rate in (0.1, 0.2)]
    assert [run.path.as_posix() for run in runs] == [f"{n}/seed-{seed}" for seed in (4, 7) for n in names]
    last = runs[-1].config
    assert (last.policy.type, last.policy.learn.learning_rate, last.seed, last.threads) == ("qmix", 0.2, 7, 2)


def test_a_tuple_is_one_config_and_its_seed_is_the_default():
    assert folders(({"env": CART["env"], "seed": 3}, {"policy": CART["policy"]})) == ["mappo/seed-3"]


def test_runs_of_different_tasks_share_a_name_but_not_a_folder():
    runs = plan_runs(CART, {"env.kwargs.size": [2, 3]}, None, Path())
    assert [(run.config.exp_name, run.path.parts[0]) for run in runs] == [
        ("mappo", "mappo_size=2"),
        ("mappo", "mappo_size=3"),
    ]


def test_any_name_gets_its_own_folder_inside_the_sweep():
    names = ["../up", "..", "a/b", "a:b", "Same", "same", "x" * 300]
    paths = [Path(path) for path in folders(CART, {"exp_name": names})]
    assert len({str(path).lower() for path in paths}) == len(names)
    assert all(len(path.parts) == 2 and ".." not in path.parts and len(str(path)) < 100 for path in paths)


def test_the_notices_of_a_file_come_once(tmp_path, capsys):
    main, create = pair("qmix")
    (tmp_path / "theirs.py").write_text(f"main_config = {main}\ncreate_config = {create}\n")
    (tmp_path / "ours.json").write_text(json.dumps(CART | {"env": {"kwargs": {"size": "4"}}}))
    assert len(folders([tmp_path / "theirs.py", tmp_path / "ours.json"], {RATE: [0.1, 0.2, 0.3]})) == 6
    printed = capsys.readouterr().err
    assert printed.count("This is a DI-engine config") == printed.count("env.kwargs.size is the text") == 1


def test_typed_grid():
    words = ["one", "a=1e-3,null,true", "two", "b=[64,64],[8]", "c='x,y',it's,{d: 1, e: 2}"]
    assert parse_sweep(words, "E", "qmix,vdn") == (
        ["one", "two"],
        {
            "env.env_id": ["E"],
            "env.type": [None],
            "policy.type": ["qmix", "vdn"],
            "a": [0.001, None, True],
            "b": [[64, 64], [8]],
            "c": ["x,y", "it's", {"d": 1, "e": 2}],
        },
    )
    assert parse_seeds("7,0-2") == [7, 0, 1, 2]


@pytest.mark.parametrize(
    ("words", "message"), [([], "Give configs"), (["a=1", "a=2"], "given twice"), (["a=1,"], "empty value")]
)
def test_mistyped_grid(words, message):
    with pytest.raises(ConfigError, match=message):
        parse_sweep(words, None, "qmix")


@pytest.mark.parametrize("text", ["", "a", "-1", "3-1", "1,,2", "0-99999999999"])
def test_mistyped_seeds(text):
    with pytest.raises(ConfigError, match="0,1,2"):
        parse_seeds(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(grid={RATE: [0.1, -1]}), "learning_rate=-1: .*learning_rate"),
        (dict(grid={"policy.type": ["mappo", "qmix"], "policy.learn.clip_ratio": 0.1}), "qmix: .*clip_ratio"),
        (dict(grid={"policy.type": ["mappo", "qmix"], "env.env_id": "Pendulum-v1"}), "^qmix: "),
        (dict(grid={"env.eval_kwargs.no_such": 1}), "no_such"),
        (dict(grid={"init_from": "nowhere"}), "does not exist"),
        (dict(grid={RATE: [0.1, 0.1]}), "twice"),
        (dict(grid={"env.kwargs.rule": [min, max]}), "cannot hold the objects in env.kwargs.rule"),
        (dict(grid={RATE: []}), "no values"),
        (dict(grid={"seed": [0, 1]}), "--seeds"),
        (dict(grid=[RATE]), "maps keys"),
        (dict(grid={"max_env_step": [1, 2]}, max_env_step=3), "Keep one"),
        (dict(seeds=5), r"range\(5\)"),
        (dict(seeds=[1, 1]), "given 2 times"),
        (dict(seeds=[-1]), "seed"),
        (dict(jobs=0), "1 or more"),
        (dict(configs=[]), "is empty"),
        (dict(configs=[{"env": CART["env"]}, {"policy": CART["policy"]}]), "as a tuple"),
        (dict(env_fn=lambda lock=threading.Lock(): None), "cannot be sent"),  # noqa: B008
    ],
)
def test_a_mistake_anywhere_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(ConfigError, match=message):
        sweep(**{"configs": CART} | arguments, out_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()
