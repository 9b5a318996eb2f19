"""Cases N1 to N3: one wild sample does no lasting harm, and a change of units costs no extra steps."""

import numpy as np
import pytest

from ding_marl import Trainer
from tests import tasks
from tests.helpers import config, planned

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


def accuracy(actor, event):
    env, right = Cues(event, [CHANGE + 1]), []
    for seed in range(5):
        observations, _ = env.reset(seed)
        actor.reset()
        while env.agents:
            actions = actor.act(observations)
            right += [actions[agent] == env.answer(agent) for agent in env.agents]
            observations = env.step(actions)[0]
    return np.mean(right)


def curve(folder, policy, event, seed, steps, settings=None):
    """The greedy team's accuracy after each 1,024 steps from the change on."""
    clock, found = [0], []
    values = config(policy, {"policy.eval.every_steps": 0, "env.n_evaluator_episode": 1} | (settings or {}))
    with Trainer(values, seed, env_fn=lambda: Cues(event, clock), max_env_step=10**5, out_dir=folder) as run:
        clock[0] = 0  # inspecting the task took a few steps
        while (step := run.step().env_step) < CHANGE + steps:
            if step > CHANGE and step % 1024 == 0:
                found.append(accuracy(run.policy.actor(), event))
    return found


SEEDS = pytest.mark.parametrize("seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in (1, 2))])
POLICIES = pytest.mark.parametrize("policy", ["mappo", "qmix"])


@SEEDS
@POLICIES
@pytest.mark.parametrize("event", ["one observation", "observations shrink", "one reward"])
def test_no_harm_lasts(tmp_path, policy, event, seed):
    found = curve(tmp_path, policy, event, seed, 7000)
    assert min(found[2:]) >= 0.97, found


@SEEDS
@POLICIES
def test_new_answers_are_learned_as_fast_in_new_units(tmp_path, policy, seed):
    def steps_needed(event):
        found = curve(tmp_path / event, policy, event, seed, {"mappo": 5200, "qmix": 11_000}[policy])
        return next((1024 * index for index, each in enumerate(found) if each >= 0.95), np.inf)

    needed = {event: steps_needed(event) for event in ("answers alone", "rewards shrink", "cost stops")}
    # MAPPO needs three or four rollouts, by chance, whether or not the units change.
    allowed = {"mappo": 4096, "qmix": needed["answers alone"]}[policy]
    assert max(needed.values()) <= min(allowed, needed["answers alone"] + 1024) < np.inf, needed


@pytest.mark.parametrize(
    ("policy", "event"), [("mappo", "one observation"), ("qmix", "one reward"), ("mappo", "rewards shrink")]
)
@pytest.mark.slow
def test_plain_statistics_fail_these_tasks(tmp_path, policy, event):
    found = curve(tmp_path, policy, event, 0, 7000, {"policy.robust_norm": False})
    assert min(found[-3:]) < 0.9, found


@pytest.mark.parametrize(("policy", "event"), [("mappo", "observations shrink"), ("qmix", "one observation")])
def test_a_planned_run_keeps_its_guard(tmp_path, policy, event):
    clock, values = [0], planned(policy, {"policy.eval.every_steps": 0, "env.n_evaluator_episode": 1})
    with Trainer(values, env_fn=lambda: Cues(event, clock), max_env_step=11_000, out_dir=tmp_path) as run:
        assert accuracy(run.run().actor(), event) >= 0.97
