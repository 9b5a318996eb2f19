"""DI-engine's way of calling a recurrent network: one step or many, a list of states, and a dict back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ding_marl.data import tree
from ding_marl.errors import ConfigError


class OutputAndStates(tuple):
    """The pair (output, states), which also answers to the keys of DI-engine's dict."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        output, states = self
        return {"output": output, "next_state": states[-1], "hidden_state": states}[key]


def call_as_di_engine(
    unroll: Callable[..., tuple[Tensor, Tensor]],
    rnn: Any,
    x: Any,
    prev_state: Any,
    reset: Tensor | None,
    hold: Tensor | None,
    inference: bool,
) -> dict[str, Any]:
    """`output`, `next_state` and, for a sequence, `hidden_state`. With `inference`, `x` has no time axis.

    `rnn` is the RNNLayer that `unroll` runs, or None. `next_state` is a list if `prev_state` is one.
    """
    if inference:
        x, reset, hold = tree.index((x, reset, hold), None)
    listed = rnn is not None and isinstance(prev_state, list | tuple)
    if listed:
        prev_state = _stack(prev_state, rnn, tree.arrays(x)[0])
    output, states = unroll(x, prev_state, reset, hold)
    result: dict[str, Any] = {"output": output[0] if inference else output, "next_state": None}
    if rnn is not None:
        result["next_state"] = _unstack(states[-1], rnn.hidden_size) if listed else states[-1]
    return result if inference else result | {"hidden_state": None if rnn is None else states}


def _stack(states: Sequence[Any], rnn: Any, x: Tensor) -> Tensor:
    if len(states) != x.shape[1]:
        raise ConfigError(
            f"prev_state lists {len(states)} states for a batch of {x.shape[1]}. Give one for each sequence, "
            "or None for a fresh one; and pass inference=True if the input has no time axis."
        )

    def row(state: Any) -> Tensor:
        if isinstance(state, Mapping):
            state = state["h"] if rnn.is_gru else torch.cat([state["h"], state["c"]], -1)
        return x.new_zeros(rnn.state_size) if state is None else state.reshape(rnn.state_size)

    return torch.stack([row(state) for state in states])


def _unstack(state: Tensor, size: int) -> list[dict[str, Tensor]]:
    """Each sequence's `h` and `c` [1, 1, H]. A GRU has no cell, so its `c` is its `h`."""
    return [{"h": row[..., :size], "c": row[..., -size:]} for row in state[:, None, None]]
