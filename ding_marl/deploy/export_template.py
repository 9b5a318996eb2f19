"""A trained team that needs only NumPy and ONNX Runtime.

Keep this file beside the .onnx file of the same name. Make an `Actor()`, call `reset()` as each
episode starts, and call `act(observations, infos)` at each step.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ding_marl.envs.translator import Translator
from ding_marl.exploration.base import Exploration, GaussianNoise, Sampling, SquashedSampling

TEAM: dict[str, Any] = {}


class Actor:
    """Takes observations and gives actions in the environment's own language.

    `memory` [1, agents, size] is all that it carries from one step to the next.
    """

    def __init__(self) -> None:
        path = Path(__file__).with_suffix(".onnx")
        if not path.is_file():
            raise FileNotFoundError(
                f"'{path}' is missing. Keep the .onnx and the .py together, under one name."
            )
        self.session = open_session(path)
        written_for = self.session.get_modelmeta().custom_metadata_map.get("team")
        if written_for is None or json.loads(written_for) != TEAM["graph"]:
            raise ValueError(f"'{path}' holds another team. Use the .py that was exported with it.")
        self.spec = Translator(TEAM["graph"]["spec"])
        self.memory = np.zeros((1, len(self.spec.agents), TEAM["graph"]["memory_size"]), np.float32)
        self._rng = np.random.default_rng()

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. `seed` fixes any draws of `act`."""
        self.memory = np.zeros_like(self.memory)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def forget(self, *agents: Any) -> None:
        """Clear the memory of agents that respawn within an episode, as training does."""
        self.memory[0, self.spec.places_of(agents)] = 0

    def act(self, observations: Any, infos: Any = None, deterministic: bool | None = None) -> Any:
        """Actions for the agents in `observations`: a dict by agent, a tuple, or a single agent's value.

        `infos` is needed only if the environment puts its action masks there. `deterministic` chooses
        between the best actions and draws as in training. By default it plays as its run scored it.
        """
        draws = TEAM["sampled"] if deterministic is None else not deterministic
        exploration = _exploration(TEAM["exploration"]) if draws else None
        obs, masks, acts = self.spec.encode(observations, infos)
        inputs = name_inputs(obs, masks, acts, self.memory)
        if TEAM["graph"]["autoregressive"]:
            inputs |= nothing_given(self.spec, 1)
            if exploration is not None:
                self._draw_in_order(inputs, masks, exploration)
        results = run_graph(self.session, inputs)
        self.memory = results.get("next_memory", self.memory)
        if exploration is None or TEAM["graph"]["autoregressive"]:
            return self.spec.decode([results[f"action_{number}"] for number in range(len(obs))], acts)
        actions = [
            exploration.choose(results[f"output_{number}"], masks[number], group.action, self._rng, 0)
            for number, group in enumerate(self.spec.groups)
        ]
        if size := TEAM["graph"]["last_action_size"]:
            # The graph has remembered its greedy actions, which are not the ones taken.
            for number, member, place in self.spec.places.values():
                if acts[0, place]:
                    starts = np.cumsum((0, *self.spec.groups[number].action.branches[:-1]))
                    self.memory[0, place, -size:] = np.isin(range(size), starts + actions[number][0, member])
        return self.spec.decode(actions, acts)

    def _draw_in_order(self, inputs: dict[str, Any], masks: Sequence[Any], exploration: Exploration) -> None:
        """Give every action in `inputs`, each drawn from an output that knows the earlier ones."""
        for number, member, place in self.spec.places.values():
            own = np.s_[:, member : member + 1]
            output = run_graph(self.session, inputs)[f"output_{number}"][own]
            mask = None if masks[number] is None else masks[number][own]
            codec = self.spec.groups[number].action
            inputs[f"given_action_{number}"][own] = exploration.choose(output, mask, codec, self._rng, 0)
            inputs["given"][:, place] = True


def name_inputs(obs: Sequence[Sequence[Any]], masks: Sequence[Any], acts: Any, memory: Any) -> dict[str, Any]:
    """The graph's inputs by name. It has none for an array that would be empty."""
    named = {}
    for number, ((vector, *images), mask) in enumerate(zip(obs, masks)):
        named[f"obs_{number}"] = vector
        named |= {f"image_{number}_{index}": image for index, image in enumerate(images)}
        named[f"mask_{number}"] = mask
    named |= {"acts": acts, "memory": memory}
    return {name: array for name, array in named.items() if array is not None and array.shape[-1]}


def nothing_given(spec: Translator, batch: int) -> dict[str, np.ndarray]:
    """The further inputs of a team that chooses agent by agent, set to leave every choice to the graph."""
    actions = {
        f"given_action_{number}": np.zeros((batch, group.size, group.action.width), group.action.dtype)
        for number, group in enumerate(spec.groups)
    }
    return {"given": np.zeros((batch, len(spec.agents)), bool)} | actions


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # one step is too little work to share out
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def run_graph(session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs)))


class _FixedEpsilon(Exploration):
    """Epsilon-greedy, with its schedule stopped where training stopped."""

    def __init__(self, epsilon: float) -> None:
        self.epsilon = epsilon

    def perturb(self, scores: np.ndarray, rng: np.random.Generator, env_step: int) -> np.ndarray:
        noise = rng.random((*scores.shape[:-1], scores.shape[-1] + 1), np.float32)
        return np.where(noise[..., :1] < self.epsilon, noise[..., 1:], scores)


def _exploration(settings: dict[str, Any]) -> Exploration:
    if "epsilon" in settings:
        return _FixedEpsilon(settings["epsilon"])
    if "temperature" in settings:
        sampling = SquashedSampling() if settings["squashed"] else Sampling()
        sampling.temperature = settings["temperature"]
        return sampling
    if "sigma" in settings:
        return GaussianNoise(settings["sigma"], settings["warmup"])
    raise ValueError(
        f"This team explored with {settings['custom']}, which is not exported. Use deterministic=True, "
        "or draw actions from the graph's raw outputs."
    )
