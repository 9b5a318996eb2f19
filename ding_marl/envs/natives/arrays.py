"""Between a batch of an environment's own values, each [B, ...], and the arrays of a BatchedEnv."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.blame import Unusable
from ding_marl.envs.codec import ObservationCodec


def to_numpy(value: Any) -> Any:
    """Arrays for tensors, through any nesting."""
    if isinstance(value, Mapping):
        return {key: to_numpy(member) for key, member in value.items()}
    if isinstance(value, tuple):
        return tuple(map(to_numpy, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else np.asarray(value)


def row_of(value: Any, index: int) -> Any:
    """One copy's value."""
    if isinstance(value, Mapping):
        return {key: row_of(member, index) for key, member in value.items()}
    return tuple(row_of(member, index) for member in value) if isinstance(value, tuple) else value[index]


def encode_rows(codec: ObservationCodec, values: Any, out: Sequence[np.ndarray], rows: np.ndarray) -> None:
    """Encode the copies `rows` of `values` into the same rows of `out`."""
    leaf = codec.description
    if leaf["kind"] == "box" and list(np.shape(values)[1:]) == leaf["shape"]:
        out[0][rows] = values[rows].reshape(len(rows), codec.size)
        return
    for row in rows.tolist():
        codec.encode(row_of(values, row), [part[row] for part in out])


def observe(env: BatchedEnv, observations: Mapping, rows: np.ndarray) -> None:
    for agent, (number, member, _) in env.spec.places.items():
        parts = [part[:, member] for part in env.observed.obs[number]]
        try:
            encode_rows(env.spec.groups[number].observation, to_numpy(observations[agent]), parts, rows)
        except ValueError as error:
            raise Unusable(f"agent {agent!r}: {error}") from None


def actions_by_agent(env: BatchedEnv, actions: Sequence[np.ndarray]) -> dict[Any, np.ndarray]:
    return {
        agent: env.spec.groups[number].action.decode_rows(actions[number][:, member])
        for agent, (number, member, _) in env.spec.places.items()
    }


def info_means(infos: Sequence[Mapping], copies: int, agents: int = 1) -> dict[str, np.ndarray]:
    """[B] for each name that has one number for each copy, or one for each of its `agents`."""
    reports: dict[str, list[np.ndarray]] = {}

    def gather(info: Mapping, prefix: str) -> None:
        for key, value in info.items():
            if isinstance(value, Mapping):
                gather(value, f"{prefix}{key}.")
            elif hasattr(value, "shape") and tuple(value.shape) in ((copies,), (copies, 1), (copies, agents)):
                reports.setdefault(f"{prefix}{key}", []).append(to_numpy(value).reshape(copies, -1).mean(1))

    for info in infos:
        gather(info, "")
    return {name: np.mean(values, 0) for name, values in reports.items()}
