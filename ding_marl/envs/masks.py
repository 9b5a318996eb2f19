"""Finding an agent's action mask, and laying it out as the action's branches are.

Like the codecs, this file needs NumPy alone and is shipped with every exported team.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.envs.codec import ActionCodec, Description, ObservationCodec, leaves

# Unlike `action_mask`, these may mean something else, so they count only where their value is a mask.
OTHER_MASK_NAMES = ("action_masks", "avail_actions", "available_actions")
MASK_NAMES = ("action_mask", *OTHER_MASK_NAMES)


class MaskReader:
    """`declared` describes the action with its Dicts' keys in their own order, if that is not sorted."""

    def __init__(
        self, observation: ObservationCodec, action: ActionCodec, declared: Description | None
    ) -> None:
        self._observation, self._choices = observation, action.choices
        self._declared = declared or action.description
        self._order = None if declared is None else _sorting_order(declared, action.description)

    def read(self, observation: Any, info: Any, out: np.ndarray, say: Callable[[str, str], None]) -> bool:
        """Fill `out` [A], and tell whether there was a mask. `say` takes a topic and a message."""
        if type(observation) is np.ndarray and info is None:  # no place for a mask
            out.fill(True)
            return False
        mask = self._observation.find_mask(observation, info)
        flat = self._under_other_name(observation, info, say) if mask is None else self._checked(mask, say)
        if flat is None:
            out[:] = True
            return False
        out[:] = flat if self._order is None else flat[self._order]
        return True

    def _checked(self, mask: Any, say: Callable[[str, str], None]) -> np.ndarray:
        flat = self._flat(mask, say)
        if flat.dtype.kind not in "biuf":
            raise ValueError(f"action_mask is not numeric: {str(mask)[:60]}")
        if flat.size != self._choices:
            raise ValueError(
                f"action_mask has {flat.size} entries, but the action space has {self._choices} choices"
            )
        if not is_binary(flat):
            advice = "use 1 for legal and 0 for illegal"
            if not flat.min() >= 0:
                raise ValueError(f"action_mask holds {flat.min()}; {advice}")
            if flat.size > 2 and np.array_equal(flat, np.arange(flat.size)):
                raise ValueError(f"action_mask is {flat.tolist()}, a list of actions; {advice}")
            odd = flat[(flat != 0) & (flat != 1)][0]
            say("mask values", f"An action_mask holds {odd}, which is read as legal; {advice}.")
        return flat

    def _under_other_name(self, observation: Any, info: Any, say: Callable[[str, str], None]) -> Any:
        for where, holder in (("observation", observation), ("info", info)):
            if type(holder) is np.ndarray or not isinstance(holder, (dict, Mapping)):  # in order of speed
                continue
            for name in OTHER_MASK_NAMES:
                if name not in holder:
                    continue
                flat = self._flat(holder[name], say)
                if flat.size == self._choices and is_binary(flat):
                    say(f"mask {name}", f"Action masks are read from {where}['{name}'].")
                    return flat
                say(
                    f"no mask {name}",
                    f"{where}['{name}'] is not a 0 or 1 for each of the {self._choices} choices, so it is "
                    "not used as a mask. If it says what is legal, give that as `action_mask`.",
                )
        return None

    def _flat(self, mask: Any, say: Callable[[str, str], None]) -> np.ndarray:
        if self._order is not None and not isinstance(mask, Mapping):
            order = ", ".join(".".join(map(str, path)) for path, _ in leaves(self._declared))
            say("mask order", f"Flat action masks are read in the action space's own order: {order}.")
        return flatten_mask(mask, self._declared)


def is_binary(flat: np.ndarray) -> bool:
    kind = flat.dtype.kind
    return kind == "b" or (kind in "iuf" and np.count_nonzero(flat) == np.count_nonzero(flat == 1))


def flatten_mask(mask: Any, node: Description) -> np.ndarray:
    """A mask that is flat, or nested like the action `node`, as one vector in the order of `node`."""
    if type(mask) is np.ndarray and mask.dtype.kind != "O":
        return mask.ravel()
    members = dict(zip(node.get("keys", ()), node.get("children", ())))
    if isinstance(mask, Mapping) and mask:
        keys = [key for key in members if key in mask] if mask.keys() <= members.keys() else []
        parts = [flatten_mask(mask[key], members.get(key, {})) for key in keys or sorted(mask, key=str)]
        return np.concatenate(parts)
    if isinstance(mask, list | tuple) and len(mask) and not np.isscalar(mask[0]):
        nodes = list(members.values()) if len(members) == len(mask) else [{}] * len(mask)
        return np.concatenate([flatten_mask(*pair) for pair in zip(mask, nodes)])
    return np.asarray(mask).ravel()


def masks_by_agent(info: Mapping, agents: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    """An info for each agent, from the masks in one for the whole team: in a list, or a dict by agent."""
    infos: dict[Any, dict[str, Any]] = {}
    for name in MASK_NAMES:
        masks = info.get(name)
        if masks is None:
            continue
        if not isinstance(masks, Mapping):
            if hasattr(masks, "__len__") and len(masks) == len(agents):
                masks = dict(zip(agents, masks))
            elif name == "action_mask":
                raise ValueError(f"info['action_mask'] must hold a mask for each of the {len(agents)} agents")
            else:
                masks = dict.fromkeys(agents, masks)
        for agent, mask in masks.items():
            infos.setdefault(agent, {})[name] = mask
    return infos


def infos_by_agent(infos: Mapping, agents: Sequence[Any]) -> Mapping:
    """A dict of infos, with any masks that stand beside the agents' own moved into those."""
    if infos.keys().isdisjoint(MASK_NAMES):
        return infos
    masks = masks_by_agent(infos, agents)
    return {**infos, **{agent: {**mask, **(infos.get(agent) or {})} for agent, mask in masks.items()}}


def _sorting_order(declared: Description, action: Description) -> np.ndarray:
    """[A] where each of the action's choices is in a mask in the declared order."""
    spans, start = {}, 0
    for path, leaf in leaves(declared):
        spans[path] = range(start, start := start + sum(leaf.get("sizes", ())))
    return np.array([index for path, _ in leaves(action) for index in spans[path]], int)
