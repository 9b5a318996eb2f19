"""What could be misread is said: images' axes, seeds, stray keys and `info`."""

import itertools
import runpy

import numpy as np
import pytest
import torch

from ding_marl import ConfigError, evaluate, export, load_actor
from ding_marl.errors import EnvError
from tests.envs.harness import train
from tests.envs.toys import Scripted, box


def board(*shape):
    planes = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    return planes, lambda: Scripted(observation=box(*shape), observe=lambda env, agent: planes)


@pytest.mark.parametrize("shape", [(9, 5, 26), (5, 7, 7)])
@pytest.mark.parametrize("layout", ["first", "last", "flat"])
def test_the_layout_can_be_stated(tmp_path, capsys, shape, layout):
    """Case S9."""
    planes, make = board(*shape)
    run = train(tmp_path, make, image_layout=layout)
    expected = {"first": planes, "last": planes.transpose(2, 0, 1), "flat": planes.ravel()}[layout]
    assert np.array_equal(run.seen.obs[0][-1][0, 0], expected) and "guess" not in capsys.readouterr().err
    assert evaluate(load_actor(run.policy.run_dir), make, 1).mean_return == 9


@pytest.mark.parametrize("shape, doubtful", [((9, 5, 26), True), ((7, 7, 7), True), ((3, 7, 7), False)])
def test_the_layout_is_shown_and_a_doubtful_one_announced(tmp_path, capsys, shape, doubtful):
    """Case S9."""
    train(tmp_path, board(*shape)[1], keys={"log.quiet": False})
    printed = capsys.readouterr().err
    assert f"as an image of {shape[0]} channel(s)" in printed and ("is a guess" in printed) == doubtful


def test_a_layout_with_no_image_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="image_layout' is set but unused"):
        train(tmp_path, Scripted, image_layout="last")


@pytest.mark.parametrize(
    "draw, reason",
    [
        (lambda env: np.random.random(2), "global generator"),
        (lambda env: np.random.default_rng().random(2), "The seed is ignored"),
        (lambda env: env.rng.random(2), None),
    ],
)
def test_a_run_says_why_eval_will_not_repeat_its_log(tmp_path, capsys, draw, reason):
    """Case S10."""

    def make():
        return Scripted(observe=lambda env, agent: draw(env))

    train(tmp_path, make, iterations=2, keys={"policy.eval.every_steps": 6})
    printed = capsys.readouterr().err
    assert printed.count(reason) == 1 if reason else "note:" not in printed


def paying(rewards):
    class Paying(Scripted):
        def step(self, actions):
            observations, _, *rest = super().step(actions)
            return observations, rewards, *rest

    return lambda: Paying(["left", "right"])


def test_a_reward_under_a_key_that_is_no_agent_is_named(tmp_path, capsys):
    """Case S11."""
    with pytest.raises(EnvError, match="'rihgt' is no agent. Did you mean 'right'"):
        train(tmp_path, paying({"left": 1, "rihgt": 2}))
    assert train(tmp_path, paying({"left": 1, "right": 2, "team": 3})).last_row["eval/mean_return"] == 9
    assert capsys.readouterr().err.count("reward for 'team'") == 1


def test_tensors_and_arrays_of_one_number_are_logged(tmp_path):
    """Case S11."""
    info = dict(tensor=torch.tensor(2.0, requires_grad=True), array=np.array(3), one=np.ones(1))
    info |= dict(many=torch.ones(2), text=np.array("a"))
    row = train(tmp_path, lambda: Scripted(info=lambda env, agent: info)).last_row
    logged = {key.removeprefix("eval/info/"): row[key] for key in row if key.startswith("eval/info")}
    assert logged == dict(tensor=2, array=3, one=1)


def test_a_number_that_some_episodes_lack_is_averaged_over_the_rest_and_counted(tmp_path):
    """Case S11."""

    class Rare(Scripted):
        """Of each four episodes, the first two report 1, and the third 4."""

        episode = -1

        def reset(self, seed=None, options=None):
            self.episode += 1
            self._info = lambda env, agent: [{"x": 1}, {"x": 1}, {"x": 4}, {}][env.episode % 4]
            return super().reset(seed)

    row = train(tmp_path, Rare, iterations=2, n_evaluator_episode=4, keys={"log.every_steps": 99}).last_row
    for side in ("train", "eval"):
        assert (row[f"{side}/info/x"], row[f"{side}/info_count/x"]) == (2, 3)


def test_keys_that_never_repeat_are_bounded_and_do_not_crowd_out_others(tmp_path, capsys):
    """Case S11."""
    serial = itertools.count()

    def info(env, agent):
        return {f"order_{next(serial)}": 1} | ({"won": 1, "order_0x": 2} if env.t == 400 else {})

    row = train(tmp_path, lambda: Scripted(length=400, info=info), steps=400).last_row
    assert sum(key.startswith("train/info/") for key in row) == 102 and row["train/info/won"] == 1
    assert "keeps bringing new keys" in capsys.readouterr().err


@pytest.mark.parametrize("exported", [False, True])
def test_an_actor_names_an_agent_that_it_does_not_know(tmp_path, recwarn, exported):
    """Cases S12 and S7."""
    keys = {"policy.model.use_lstm": True}
    run = train(tmp_path, lambda: Scripted(["left", "right", "foe"]), team=["left", "right"], keys=keys)
    actor = load_actor(run.policy.run_dir)
    if exported:
        pytest.importorskip("onnxscript")
        actor = runpy.run_path(str(export(actor, tmp_path / "team.onnx").script))["Actor"]()
    recwarn.clear()
    actor.act(dict.fromkeys(["left", "right", "foe"], np.ones(2)))
    assert not recwarn
    with pytest.warns(UserWarning, match="does not know 'rihgt'"):
        assert list(actor.act(dict.fromkeys(["left", "rihgt"], np.ones(2)))) == ["left"]
    actor.forget("left")
    assert actor.memory[0].any(-1).tolist() == [False, True]
