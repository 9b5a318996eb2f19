"""Case S6: masks under other names, in other orders, and with other values."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_marl import ConfigError, load_actor
from ding_marl.errors import EnvError
from tests.envs import toys
from tests.envs.harness import command, train
from tests.envs.toys import Scripted, box


def only(env, agent):
    return np.eye(3, dtype=int)[(env.t + env.number(agent)) % 3]


EXPECTED = [[1, 2], [2, 0], [0, 1]] * 2


def chosen(run):
    return run.steps.action[0][..., 0].tolist()


@pytest.mark.parametrize("name", ["avail_actions", "available_actions", "action_masks"])
def test_a_mask_in_info_may_have_another_name(tmp_path, capsys, name):
    run = train(tmp_path, lambda: Scripted(info=lambda env, agent: {name: only(env, agent)}))
    assert chosen(run) == EXPECTED and f"read from info['{name}']" in capsys.readouterr().err
    actor, seen = load_actor(run.policy.run_dir), {"a": np.zeros(2)}
    assert [actor.act(seen, {"a": {name: mask}})["a"] for mask in np.eye(3)] == [0, 1, 2]
    with pytest.warns(UserWarning, match="Pass them"):
        actor.act(seen)


def test_a_mask_in_the_observation_under_another_name_stays_a_feature(tmp_path):
    space = spaces.Dict(x=box(1), avail_actions=spaces.MultiBinary(3))
    run = train(
        tmp_path,
        lambda: Scripted(observation=space, observe=lambda e, a: {"x": [7], "avail_actions": only(e, a)}),
    )
    assert chosen(run) == EXPECTED and run.seen.obs[0][0][0, 0].tolist() == [0, 1, 0, 7]


def test_masks_may_stand_beside_the_agents_infos(tmp_path):
    class Beside(Scripted):
        def _ask(self, function, agents):
            masks = {"action_mask": {agent: only(self, agent) for agent in agents}}
            return masks if function is self._info else super()._ask(function, agents)

    assert chosen(train(tmp_path, Beside)) == EXPECTED


METHODS = {
    "dict": lambda env: {agent: only(env, agent) for agent in "ba"},
    "list": lambda env: [only(env, agent) for agent in "ab"],
    "stack": lambda env: np.stack([only(env, agent) for agent in "ab"]),
    "flat": lambda env: np.concatenate([only(env, agent) for agent in "ab"]),
    "of an agent": only,
}


def by_method(form="dict", **script):
    return type("Masked", (Scripted,), {"action_masks": METHODS[form]})(**script)


@pytest.mark.parametrize("form", METHODS)
def test_masks_may_come_from_a_method(tmp_path, form):
    assert chosen(train(tmp_path, lambda: by_method(form))) == EXPECTED


def test_masks_end_to_end_stay_so_when_one_agent_is_left(tmp_path):
    run = train(tmp_path, lambda: by_method("flat", lives={"a": (0, 1)}))
    assert [actions[1] for actions in chosen(run)] == [2, 0, 1] * 2


def test_a_method_may_give_the_movers_mask(tmp_path):
    class Game(toys.Turns):
        def observation_space(self, agent):
            return box(1)

        def observe(self, agent):
            return np.zeros(1)

        def action_mask(self):
            return np.array([0, 1])

    seen = train(tmp_path, lambda: Game(truncates=True)).seen
    assert seen.mask[0][seen.acts].tolist() == [[0, 1]] * 7


def test_an_actor_asks_for_masks_that_came_from_a_method(tmp_path):
    actor = load_actor(train(tmp_path, by_method).policy.run_dir)
    with pytest.warns(UserWarning, match=r"action_masks\(\)"):
        actor.act(*by_method().reset())


def test_a_method_is_found_in_a_wrapper_in_the_middle(tmp_path):
    class Masker(gymnasium.Wrapper):
        def action_masks(self):
            return [self.unwrapped.t % 2 == 0, self.unwrapped.t % 2 == 1]

    assert chosen(train(tmp_path, lambda: gymnasium.Wrapper(Masker(toys.Single())))) == [[0], [1], [0]] * 2


UNUSED = {
    "indices": lambda: Scripted(info=lambda env, agent: {"avail_actions": [0, 2]}),
    "legal_actions": lambda: Scripted(info=lambda env, agent: {"legal_actions": [0, 1]}),
    "method": lambda: type("Odd", (Scripted,), {"action_masks": lambda env: [[1], [1]]})(),
}


def unused(case):
    return UNUSED[case]()


@pytest.mark.parametrize("case", UNUSED)
def test_what_looks_like_a_mask_and_is_not_used_is_named(tmp_path, capsys, case):
    assert train(tmp_path, UNUSED[case]).seen.mask[0].all()
    assert capsys.readouterr().err.count("give that as `action_mask`") == 1
    status, out, _ = command(capsys, "check-env", f"{__name__}:unused", f"env.kwargs.case={case}")
    assert status == 0 and "give that as `action_mask`" in out


MOVE, FIRE = spaces.Discrete(3), spaces.Discrete(2)


@pytest.mark.parametrize(
    "mask",
    [[0, 0, 1, 1, 0], ([0, 0, 1], [1, 0]), {"fire": [1, 0], "move": [0, 0, 1]}],
    ids=["flat", "tuple", "dict"],
)
def test_a_mask_follows_the_spaces_own_order(tmp_path, mask):
    received = []
    action = {"a": spaces.Dict([("move", MOVE), ("fire", FIRE)]), "b": spaces.Dict(fire=FIRE, move=MOVE)}
    action["a"].spaces = {"move": MOVE, "fire": FIRE}  # some versions of Gymnasium sort
    infos = {"a": {"action_mask": mask}, "b": {"action_mask": [0, 1, 1, 0, 0]}}
    run = train(tmp_path, lambda: Scripted(action=action, info=lambda e, a: infos[a], received=received))
    legal = {"a": {"move": 2, "fire": 0}, "b": {"move": 0, "fire": 1}}
    assert len(run.policy.spec.groups) == 1 and received and all(each == legal for each in received)
    assert load_actor(run.policy.run_dir).act(dict.fromkeys("ab", np.zeros(2)), infos) == legal


def masked_by(mask, since=0):
    return lambda: Scripted(info=lambda env, agent: {"action_mask": mask if env.t >= since else [1, 1, 1]})


def test_values_other_than_0_and_1_are_named(tmp_path, capsys):
    with pytest.raises(ConfigError, match=r"action_mask is \[0, 1, 2\], a list of actions"):
        train(tmp_path, masked_by([0, 1, 2]))
    with pytest.raises(EnvError, match="action_mask holds -1"):
        train(tmp_path, masked_by([1, -1, 1], since=1))
    assert chosen(train(tmp_path, masked_by([0, 255, 0]))) == [[1, 1]] * 6
    assert capsys.readouterr().err.count("holds 255") == 1
