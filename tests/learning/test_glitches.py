"""Cases N1 to N3: one wild sample does no lasting harm, and a change of units costs no extra steps."""

import numpy as np
import pytest
from gymnasium import spaces

from ding_marl import Trainer
from tests import tasks
from tests.helpers import config

CHANGE = 4000  # the step, over all training copies, at which something happens


class Cues(tasks.Task):
    """Two agents each name a one-hot cue of four."""

    cues, length = 4, 10

    def __init__(self, event, clock):
        super().__init__()
        self.event, self.clock = event, clock

    @property
    def after(self):
        return self.clock[0] >= CHANGE

    def step(self, actions):
        self.clock[0] += 1
        return super().step(actions)

    def happens(self, event, agent):
        return self.event == event and self.clock[0] == CHANGE and agent == "a"

    def show(self, agent):
        seen = super().show(agent) * (1e-3 if self.event == "observations shrink" and self.after else 1)
        return np.full(self.cues, 9999, np.float32) if self.happens("one observation", agent) else seen

    def answer(self, agent):
        moves = self.event in ("answers alone", "rewards shrink", "cost stops")
        return (self.cue[agent] + (moves and self.after)) % self.cues

    def pay(self, agent, actions):
        if self.happens("one reward", agent):
            return 10_000.0
        right = float(actions[agent] == self.answer(agent))
        if self.event == "rewards shrink" and self.after:
            return right / 1000
        return right - 1000 * (self.event == "cost stops" and not self.after)


def accuracy(actor, event, task):
    env, right = task(event, [CHANGE + 1]), []
    for seed in range(5):
        observations, _ = env.reset(seed)
        actor.reset()
        while env.agents:
            actions = actor.act(observations)
            right += [actions[agent] == env.answer(agent) for agent in env.agents]
            observations = env.step(actions)[0]
    return np.mean(right)


class Grids(Cues):
    """The cue lights a row of a small board, which `auto` reads as a flat vector of zeros and ones."""

    def observation_space(self, agent):
        return spaces.Box(0, 1, (5, 5, 1))

    def show(self, agent):
        return np.repeat(np.pad(super().show(agent), (0, 1)), 5).reshape(5, 5, 1)


def curve(folder, policy, event, seed, steps, settings=None, plan=False, task=Cues):
    """The greedy team's accuracy after each 1,024 steps from the change on."""
    clock, found = [0], []
    settings = {"policy.eval.every_steps": 0, "env.n_evaluator_episode": 1, "plan": plan} | (settings or {})
    budget = CHANGE + steps + 1024 if plan else 10**5  # a plan fits its schedules to the budget
    arguments = dict(env_fn=lambda: task(event, clock), max_env_step=budget, out_dir=folder)
    with Trainer(config(policy, settings), seed, **arguments) as run:
        clock[0] = run.ctx.env_step  # inspecting the task took a few steps
        while (ctx := run.step()).env_step < CHANGE + steps:
            if ctx.env_step > CHANGE and ctx.passed_multiple_of(1024):
                found.append(accuracy(run.policy.actor(), event, task))
    return found


SLOW = pytest.mark.slow
RUNS = pytest.mark.parametrize(
    ("plan", "seed"),
    [
        pytest.param(plan, seed, marks=[SLOW] * (plan or seed > 0), id=f"{'planned' * plan}{seed}")
        for plan in (False, True)
        for seed in range(3)
    ],
)


@RUNS
@pytest.mark.parametrize("policy", ["mappo", "qmix"])
@pytest.mark.parametrize("event", ["one observation", "observations shrink", "one reward"])
def test_no_harm_lasts(tmp_path, policy, event, plan, seed):
    found = curve(tmp_path, policy, event, seed, 7000, plan=plan)
    assert min(found[2:]) >= 0.97, found


@RUNS
@pytest.mark.parametrize("policy", ["mappo", pytest.param("qmix", marks=SLOW)])
def test_new_answers_are_learned_as_fast_in_new_units(tmp_path, policy, plan, seed):
    def steps_needed(event):
        found = curve(
            tmp_path / event, policy, event, seed, {"mappo": 5200, "qmix": 11_000}[policy], plan=plan
        )
        return next((1024 * index for index, each in enumerate(found) if each >= 0.95), np.inf)

    needed = {event: steps_needed(event) for event in ("answers alone", "rewards shrink", "cost stops")}
    # MAPPO needs three or four rollouts, by chance, whether or not the units change.
    allowed = {"mappo": 4096, "qmix": needed["answers alone"]}[policy]
    slowest = max(needed["rewards shrink"], needed["cost stops"])
    assert slowest <= min(allowed, needed["answers alone"] + 1024) and slowest < np.inf, needed


@SLOW
@pytest.mark.parametrize("event", ["one observation", "rewards shrink"])
def test_plain_statistics_fail_where_the_guard_holds(tmp_path, event):
    found = curve(tmp_path / "plain", "mappo", event, 0, 7000, {"policy.robust_norm": False})
    assert min(found[-3:]) < 0.9, found
    assert min(found := curve(tmp_path / "guarded", "mappo", event, 0, 7000)[-3:]) >= 0.97, found


@SLOW
def test_with_plain_statistics_one_reward_sets_qmix_back(tmp_path):
    """It recovers, but not before it has missed the bound of `test_no_harm_lasts`."""
    found = curve(tmp_path, "qmix", "one reward", 0, 7000, {"policy.robust_norm": False})
    assert min(found[2:]) < 0.97, found


@pytest.mark.parametrize(
    ("policy", "event"),
    [("mappo", "observations shrink"), pytest.param("auto", "one observation", marks=SLOW)],
)
def test_a_flattened_grid_keeps_its_guard(tmp_path, policy, event):
    found = curve(tmp_path, policy, event, 0, 6000, {"env.image_layout": "flat"}, True, Grids)
    assert "obs_norm: pooled" in (tmp_path / "config.yaml").read_text() and min(found[2:]) >= 0.97, found
