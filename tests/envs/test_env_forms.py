"""Case S1: the forms in which teams come, besides PettingZoo's own."""

import numpy as np
import pytest
from gymnasium import Env, spaces

from ding_marl import ConfigError, load_actor
from ding_marl.errors import EnvError
from tests.envs.harness import train
from tests.envs.toys import Scripted, box

CHOICE, NAMES = spaces.Discrete(3), ["a", "b"]


class Dicts(Env):
    """RLlib's convention. Agent number i sees [i, t] and earns 10 i + its action."""

    observation_space = action_space = None

    def __init__(self, form="Dict", ending="truncated", listed=True):
        self.ending = ending
        seen, chosen = dict.fromkeys(NAMES, box(2)), dict.fromkeys(NAMES, CHOICE)
        if listed:
            self.possible_agents = NAMES
        if form == "plural":
            self.observation_spaces, self.action_spaces = seen, chosen
        else:
            self.observation_space, self.action_space = {
                "Dict": (spaces.Dict(seen), spaces.Dict(chosen)),
                "dict": (seen, chosen),
                "shared": (box(2), CHOICE),
            }[form]

    def observe(self):
        return {agent: np.float32([NAMES.index(agent) + 1, self.t]) for agent in reversed(NAMES)}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, actions):
        self.t += 1
        rewards = {agent: 10 * (NAMES.index(agent) + 1) + action for agent, action in actions.items()}
        flags = ({"__all__": self.t == 3 and self.ending == each} for each in ("terminated", "truncated"))
        return self.observe(), rewards, *flags, {"__common__": {"t": self.t}}


def check_two_agents(run, terminated=False):
    assert run.seen.obs[0][0][1].tolist() == [[1, 1], [2, 1]]
    assert (run.steps.reward - run.steps.action[0][..., 0]).tolist() == [[10, 20]] * 6
    assert run.steps.done.tolist() == [0, 0, 1] * 2
    assert run.steps.terminated[2].tolist() == [terminated] * 2
    assert run.steps.truncated[2].tolist() == [not terminated] * 2


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("form", ["Dict", "dict", "shared", "plural"])
def test_dicts_by_agent_are_a_team(tmp_path, form, listed):
    run = train(tmp_path, lambda: Dicts(form, listed=listed))
    check_two_agents(run)
    assert run.policy.spec.agents == NAMES and run.last_row["train/info/t"] == 3


@pytest.mark.slow
def test_a_probed_team_is_one_in_workers_too(tmp_path):
    keys = {"env_manager": dict(type="subprocess", worker_num=1)}
    check_two_agents(train(tmp_path, Dicts, kwargs=dict(ending="terminated"), keys=keys), terminated=True)


def test_a_shared_dict_space_is_one_agents(tmp_path):
    class Nested(Dicts):
        def observe(self):
            return {agent: {"x": value} for agent, value in super().observe().items()}

    def make():
        env = Nested("shared", listed=False)
        env.observation_space = spaces.Dict(x=box(2))
        return env

    check_two_agents(train(tmp_path, make))


def test_an_agents_own_truncation_wins_over_a_termination_of_all(tmp_path):
    class Both(Dicts):
        def step(self, actions):
            observations, rewards, terminations, _, infos = super().step(actions)
            return observations, rewards, terminations, dict.fromkeys(NAMES, self.t == 3), infos

    check_two_agents(train(tmp_path, lambda: Both(ending="terminated")))


def test_a_missing_final_observation_is_stood_in_for_and_noticed(tmp_path, capsys):
    class Blind(Dicts):
        def step(self, actions):
            observations, rewards, *_ = super().step(actions)
            return {} if self.t == 3 else observations, rewards, False, self.t == 3, {}

    run = train(tmp_path, Blind)
    check_two_agents(run)
    assert run.final.obs[0][0].tolist() == [[1, 2], [2, 2]] and run.final.acts.all()
    assert capsys.readouterr().err.count("has no observations") == 1


class InTurns(Dicts):
    """Only the mover is observed. The last move pays both."""

    def observe(self):
        return {NAMES[self.t % 2]: np.float32([0, self.t])}

    def step(self, actions):
        assert list(actions) == [NAMES[self.t % 2]]
        self.t += 1
        over = self.t == 3
        return {} if over else self.observe(), {"a": 1, "b": -1} if over else {}, {"__all__": over}, {}, {}


@pytest.mark.parametrize("form", ["Dict", "shared", "plural"])
def test_dicts_may_take_turns(tmp_path, form):
    run = train(tmp_path, lambda: InTurns(form), "ippo")
    assert run.policy.spec.turn_based and run.seen.acts[:4].tolist() == [[1, 0], [0, 1], [1, 0], [1, 0]]
    assert run.steps.reward[:3].tolist() == [[0, 0], [0, 0], [1, -1]]
    assert run.steps.terminated[:3].tolist() == [[0, 0], [0, 0], [1, 1]]


def test_an_agent_that_was_never_declared_is_named(tmp_path):
    with pytest.raises(EnvError, match="observation for 'b'.*possible_agents"):
        train(tmp_path, lambda: InTurns("shared", listed=False))


def test_dict_spaces_with_one_reward_are_one_agent_until_told_otherwise(tmp_path, capsys):
    class Central(Dicts):
        def step(self, actions):
            return super().step(actions)[0], 5.0, False, self.t == 3, {}

    assert train(tmp_path, Central).policy.spec.agents == ["agent"]
    assert "env.type=rllib" in capsys.readouterr().err
    team = train(tmp_path, Central, type="rllib")
    assert team.policy.spec.agents == NAMES and team.steps.team_reward.tolist() == [5] * 6
    train(tmp_path, Central, type="gymnasium")
    assert "env.type" not in capsys.readouterr().err


class Loose(Scripted):
    """Never empties `agents`. `flags` gives the terminations and truncations from whether time is up."""

    def __init__(self, flags, **script):
        super().__init__(length=None, reward=lambda e, a: 10 * e.number(a) + e.actions[a], **script)
        self.flags = flags

    def step(self, actions):
        observations, rewards, _, _, infos = super().step(actions)
        return observations, rewards, *self.flags(self.t == 3), infos


@pytest.mark.parametrize(
    "flags, terminated",
    [
        (lambda over: ({"a": False, "b": False, "__all__": over}, {}), True),
        (lambda over: ({}, {"__all__": over}), False),
        (lambda over: (over, False), True),
        (lambda over: (False, np.bool_(over)), False),
    ],
)
def test_a_parallel_environment_may_end_all_agents_at_once(tmp_path, flags, terminated):
    check_two_agents(train(tmp_path, lambda: Loose(flags)), terminated)


def test_flags_in_a_list_are_refused_by_name(tmp_path):
    with pytest.raises(EnvError, match="terminations must be a dict by agent"):
        train(tmp_path, lambda: Loose(lambda over: ([over, over], False)))


@pytest.mark.parametrize("by_agent", [False, True])
def test_a_parallel_environments_spaces_may_be_attributes(tmp_path, by_agent):
    def make():
        env = Loose(lambda over: (False, over))
        env.observation_space = env.observation_spaces if by_agent else box(2)
        env.action_space = env.action_spaces if by_agent else CHOICE
        return env

    check_two_agents(train(tmp_path, make))


class Rows(Env):
    def __init__(self, seen, chosen, reward=lambda actions: np.array([10, 20]) + actions):
        self.observation_space, self.action_space, self.reward = seen, chosen, reward

    def observe(self):
        return np.float32([[1, self.t], [2, self.t]])

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, actions):
        assert len(actions) == 2
        self.t += 1
        return self.observe(), self.reward(actions), False, self.t == 3, {}


@pytest.mark.parametrize(
    "seen, chosen",
    [
        (box(2, 2), spaces.MultiDiscrete([3, 3])),
        (box(2, 2), spaces.Box(0, 2, (2,), np.int64)),
        (box(2, 2), spaces.Tuple([CHOICE] * 2)),
        (spaces.Tuple([box(2)] * 2), spaces.MultiDiscrete([3, 3])),
        (box(2), CHOICE),
        ([box(2)] * 2, [CHOICE] * 2),
    ],
    ids=str,
)
def test_lists_and_stacks_by_agent_are_a_team(tmp_path, seen, chosen):
    check_two_agents(train(tmp_path, lambda: Rows(seen, chosen)))


def test_each_row_of_a_stacked_action_keeps_its_bounds_and_an_actor_stacks_it(tmp_path):
    chosen = spaces.Box(np.float32([[0], [5]]), np.float32([[1], [6]]))
    run = train(tmp_path, lambda: Rows(box(2, 2), chosen, lambda actions: actions[:, 0]), "happo")
    assert ((run.steps.reward >= [0, 5]) & (run.steps.reward <= [1, 6])).all()
    actions = load_actor(run.policy.run_dir).act(np.zeros((2, 2)))
    assert type(actions) is np.ndarray and chosen.contains(actions)


def test_a_stack_with_one_reward_is_one_agent_until_told_otherwise(tmp_path, capsys):
    def make():
        return Rows(box(2, 2), spaces.MultiDiscrete([3, 3]), lambda actions: 5.0)

    assert train(tmp_path, make).policy.spec.agents == ["agent"]
    assert "env.type=gymnasium_stacked" in capsys.readouterr().err
    team = train(tmp_path, make, type="gymnasium_stacked")
    assert team.policy.spec.agents == [0, 1] and team.steps.team_reward.tolist() == [5] * 6


def test_spaces_whose_rows_do_not_match_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="one row for each agent"):
        train(tmp_path, lambda: Rows(box(2, 2), spaces.MultiDiscrete([3] * 3)), type="gymnasium_stacked")


@pytest.mark.parametrize(
    "team, agents",
    [("red_*", ["red_0", "red_1"]), (["*_0", "red_0"], ["red_0", "blue_0"]), (["x[0]"], ["x[0]"])],
)
def test_a_team_may_be_named_by_pattern(tmp_path, team, agents):
    run = train(tmp_path, lambda: Scripted(["red_0", "blue_0", "red_1", "x[0]", "x0"]), team=team)
    assert run.policy.spec.agents == agents


def test_a_pattern_that_matches_nobody_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"no agent 'green_\*'"):
        train(tmp_path, Scripted, team=["a", "green_*"])
