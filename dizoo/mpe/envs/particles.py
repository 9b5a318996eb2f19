"""The physics that the particle tasks share. It follows mpe2's."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions, check_range, compiled, uniform
from ding_marl.envs.drawing import PALETTE, Canvas, Colour
from ding_marl.errors import ConfigError, EnvError

GREY = (60, 60, 60)
_MOVES = 5  # stay, -x, +x, -y, +y
_DT = 0.1
_DAMPING = 0.25
_CONTACT_FORCE = 100.0
_CONTACT_MARGIN = 0.001


class Body(NamedTuple):
    """One kind of agent."""

    observation_size: int
    radius: float
    push: float = 5.0  # 0 if it cannot move
    top_speed: float = math.inf
    words: int = 0  # 0 if it is silent

    def action_space(self, continuous: bool) -> spaces.Space:
        if continuous:
            return spaces.Box(0, 1, (_MOVES * bool(self.push) + self.words,))
        return spaces.Discrete((_MOVES if self.push else 1) * max(self.words, 1))


class ParticleTask(BatchedEnv):
    """Agents among fixed landmarks. As in mpe2, the global state is the observations concatenated."""

    agents_collide = True
    landmarks_collide = False
    landmark_radius = 0.05
    landmark_reach = 1.0  # how far from the centre one may start, on each axis
    goal_count = 0  # how many landmarks each reset picks, with replacement

    def __init__(
        self,
        num_envs: int,
        bodies: Mapping[str, Body],
        landmark_count: int,
        max_cycles: int,
        continuous_actions: bool,
    ) -> None:
        """Agents with equal spaces must be neighbours in `bodies`, so that grouping keeps their order."""
        check_range("max_cycles", max_cycles, 1, 10**9)
        if not isinstance(continuous_actions, bool | np.bool_):
            raise ConfigError(
                f"env.kwargs.continuous_actions must be true or false, got {continuous_actions!r}."
            )
        spec = EnvSpec.from_spaces(
            {name: spaces.Box(-np.inf, np.inf, (body.observation_size,)) for name, body in bodies.items()},
            {name: body.action_space(continuous_actions) for name, body in bodies.items()},
            time_limit=max_cycles,
        )
        super().__init__(spec, num_envs)
        self._max_cycles, self._continuous = max_cycles, continuous_actions
        self._group_bodies = [bodies[group.agents[0]] for group in spec.groups]
        self._physique = np.array([(body.radius, body.push, body.top_speed) for body in bodies.values()])
        self._direction = np.zeros((num_envs, len(bodies), 2))
        self.messages = np.zeros((num_envs, len(bodies), max(body.words for body in bodies.values())))

        self.position, self.velocity = np.zeros((2, num_envs, len(bodies), 2))
        self.landmarks = np.zeros((num_envs, landmark_count, 2))
        self.goals = np.zeros((num_envs, self.goal_count), np.int64)
        self.steps = np.zeros(num_envs, np.int64)

    @abstractmethod
    def observe(self, active: np.ndarray) -> None:
        """Fill `observed` in the copies where `active` [B] holds."""

    @abstractmethod
    def pay(self, active: np.ndarray) -> None:
        """Fill `outcome.reward` likewise."""

    def colours(self, index: int) -> tuple[Sequence[Colour], Sequence[Colour]]:
        """Of one copy's agents, and of its landmarks."""
        agents = [PALETTE[agent % len(PALETTE)] for agent in range(self.spec.agent_num)]
        return agents, [GREY] * self.landmarks.shape[1]

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        starting = np.zeros(self.num_envs, bool)
        starting[indices] = True  # also refuses an index out of range
        self.steps[starting] = self.messages[starting] = 0
        _scatter(
            indices, seeds, self.position, self.velocity, self.landmarks, self.landmark_reach, self.goals
        )
        self.observe(starting)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        if active.shape != self.steps.shape or len(actions) != len(self._group_bodies):
            raise EnvError(
                f"Expected actions for {len(self._group_bodies)} groups and `active` of shape "
                f"{self.steps.shape}; got {len(actions)} and {active.shape}."
            )
        for group, body, chosen in zip(self.spec.groups, self._group_bodies, actions):
            shape = (self.num_envs, group.size, group.action.width)
            if self._continuous:
                read, chosen = _read_continuous, _check_reals(chosen, shape)
            else:
                read, chosen = _read_discrete, check_actions([chosen], shape, group.action.choices)
            read(chosen, group.span.start, body.push > 0, body.words, self._direction, self.messages)
        self._moving(active)()
        self.pay(active)
        self.observe(active)
        _count(active, self.steps, self._max_cycles, self.outcome.done, self.outcome.truncated)

    def calm_steps(self) -> int:
        return self._max_cycles - int(self.steps.max()) - 1

    def moving_calls(
        self, actions: Sequence[np.ndarray], active: np.ndarray
    ) -> list[functools.partial] | None:
        """For `step_calls`: all of a step but `pay` and `observe`."""
        if self._continuous:
            return None
        reading = [
            functools.partial(
                _read_discrete,
                chosen,
                group.span.start,
                body.push > 0,
                body.words,
                self._direction,
                self.messages,
            )
            for group, body, chosen in zip(self.spec.groups, self._group_bodies, actions)
        ]
        ends = self.outcome.done, self.outcome.truncated
        return [
            *reading,
            self._moving(active),
            functools.partial(_count, active, self.steps, self._max_cycles, *ends),
        ]

    def render(self, index: int) -> np.ndarray:
        radii = self._physique[:, 0]
        reach = max(1.4, np.abs(self.position[index]).max() + 2 * radii.max())  # nobody leaves the picture
        canvas, (agent_colours, landmark_colours) = Canvas(-reach, reach), self.colours(index)
        for (x, y), colour in zip(self.landmarks[index], landmark_colours):
            canvas.disc(x, y, self.landmark_radius, colour)
        for (x, y), radius, colour in zip(self.position[index], radii, agent_colours):
            canvas.disc(x, y, radius, colour, 0.7)
        return canvas.image()

    def state_dict(self) -> dict[str, Any]:
        """Messages last for one step, so they need no saving."""
        names = ["position", "velocity", "landmarks", "steps", *(["goals"] if self.goal_count else [])]
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            array[:] = state[name]

    def _moving(self, active: np.ndarray) -> functools.partial:
        bodies = self._direction, self.position, self.velocity, self.landmarks, self._physique
        obstacle_radius = self.landmark_radius if self.landmarks_collide else 0.0
        return functools.partial(_move, active, *bodies, self.agents_collide, obstacle_radius)


def _check_reals(actions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    chosen = np.asarray(actions)
    if chosen.shape != shape or chosen.dtype not in (np.float32, np.float64):
        raise EnvError(
            f"Expected float actions of shape {shape}, got {chosen.dtype} of shape {chosen.shape}."
        )
    if np.isnan(chosen).any():
        raise EnvError("An action is NaN. Continuous actions must be numbers.")
    return chosen


@compiled
def _scatter(
    indices: np.ndarray,
    seeds: np.ndarray,
    position: np.ndarray,
    velocity: np.ndarray,
    landmarks: np.ndarray,
    landmark_reach: float,
    goals: np.ndarray,
) -> None:
    n, m = position.shape[1], landmarks.shape[1]
    for b, seed in zip(indices, seeds):
        for axis in range(2):
            for i in range(n):
                position[b, i, axis] = 2 * uniform(seed, 4 * i + axis) - 1
                velocity[b, i, axis] = 0.0
            for j in range(m):
                landmarks[b, j, axis] = landmark_reach * (2 * uniform(seed, 4 * j + 2 + axis) - 1)
        for k in range(goals.shape[1]):
            goals[b, k] = int(m * uniform(seed, 4 * max(n, m) + k))


@compiled
def _read_discrete(
    actions: np.ndarray, first: int, moves: bool, words: int, direction: np.ndarray, messages: np.ndarray
) -> None:
    """`actions` [B, n, 1] are of the agents from `first` on. Moving and speaking is move + 5 word."""
    for b in range(len(actions)):
        for member in range(actions.shape[1]):
            i, move, word = first + member, np.int64(actions[b, member, 0]), np.int64(0)
            if words:
                word, move = divmod(move, _MOVES if moves else 1)
            direction[b, i, 0] = (move == 2) - (move == 1)
            direction[b, i, 1] = (move == 4) - (move == 3)
            for k in range(words):
                messages[b, i, k] = k == word


@compiled
def _count(
    active: np.ndarray, steps: np.ndarray, limit: int, done: np.ndarray, truncated: np.ndarray
) -> None:
    for b in range(len(steps)):
        steps[b] += active[b]
        done[b] = steps[b] >= limit
        for i in range(truncated.shape[1]):
            truncated[b, i] = done[b]


@compiled
def _level(scaled: float) -> np.float32:
    """From a network's range of -1 to 1 to the action space's float32 of 0 to 1, clipped."""
    return np.float32(min(max(0.5 + 0.5 * scaled, 0.0), 1.0))


@compiled
def _read_continuous(
    actions: np.ndarray, first: int, moves: bool, words: int, direction: np.ndarray, messages: np.ndarray
) -> None:
    """`actions` [B, n, K] hold a level for each move, if the agents move, and then for each word."""
    for b in range(len(actions)):
        for member in range(actions.shape[1]):
            i = first + member
            for axis in range(2 if moves else 0):
                back, forth = actions[b, member, 2 * axis + 1], actions[b, member, 2 * axis + 2]
                direction[b, i, axis] = _level(forth) - _level(back)
            for k in range(words):
                messages[b, i, k] = _level(actions[b, member, _MOVES * moves + k])


@compiled
def _repulsion(dx: float, dy: float, touching_at: float) -> float:
    """The contact force between two discs, divided by their distance."""
    squared = dx * dx + dy * dy
    # Past 40 margins the soft contact is below float64's precision.
    # Coincident discs have no direction to be pushed in.
    if not 0 < squared < (touching_at + 40 * _CONTACT_MARGIN) ** 2:
        return 0.0
    distance = math.sqrt(squared)
    overlap = (touching_at - distance) / _CONTACT_MARGIN
    softplus = max(overlap, 0.0) + math.log1p(math.exp(-abs(overlap)))
    return _CONTACT_FORCE * _CONTACT_MARGIN * softplus / distance


@compiled
def _move(
    active: np.ndarray,
    direction: np.ndarray,
    position: np.ndarray,
    velocity: np.ndarray,
    landmarks: np.ndarray,
    physique: np.ndarray,
    agents_collide: bool,
    obstacle_radius: float,
) -> None:
    n = position.shape[1]
    radius, push, top_speed = physique[:, 0], physique[:, 1], physique[:, 2]
    force = np.empty((n, 2))
    for b in range(len(position)):
        if not active[b]:
            continue
        for i in range(n):
            force[i, 0], force[i, 1] = push[i] * direction[b, i, 0], push[i] * direction[b, i, 1]
        for i in range(n if agents_collide else 0):
            x, y = position[b, i, 0], position[b, i, 1]
            for j in range(i + 1, n):
                dx, dy = x - position[b, j, 0], y - position[b, j, 1]
                repulsion = _repulsion(dx, dy, radius[i] + radius[j])
                if repulsion:
                    force[i, 0] += repulsion * dx
                    force[i, 1] += repulsion * dy
                    force[j, 0] -= repulsion * dx
                    force[j, 1] -= repulsion * dy
            for j in range(landmarks.shape[1] if obstacle_radius else 0):
                dx, dy = x - landmarks[b, j, 0], y - landmarks[b, j, 1]
                repulsion = _repulsion(dx, dy, radius[i] + obstacle_radius)
                force[i, 0] += repulsion * dx
                force[i, 1] += repulsion * dy
        for i in range(n):
            position[b, i, 0] += _DT * velocity[b, i, 0]  # with the old velocity, as in mpe2
            position[b, i, 1] += _DT * velocity[b, i, 1]
            vx = (1 - _DAMPING) * velocity[b, i, 0] + _DT * force[i, 0]
            vy = (1 - _DAMPING) * velocity[b, i, 1] + _DT * force[i, 1]
            if vx * vx + vy * vy > top_speed[i] ** 2:
                speed = math.sqrt(vx * vx + vy * vy)
                vx, vy = vx / speed * top_speed[i], vy / speed * top_speed[i]
            velocity[b, i, 0], velocity[b, i, 1] = vx, vy
