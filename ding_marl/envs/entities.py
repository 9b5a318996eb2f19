"""Which columns of an encoded observation are sets of entities.

Observations are always stored as flat vectors. A set is only a note beside one, which a model may read.
"""

import fnmatch
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from ding_marl.config import Options, option
from ding_marl.envs.codec import ActionCodec, Description, ObservationCodec
from ding_marl.envs.spaces import summarize
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError


class EntitySet(Options):
    key: str | int | list[str | int] | None = option(
        None, "The entry of a Dict or Tuple observation that holds the set. Default: the set's own name."
    )
    start: int | None = option(
        None,
        "Where the set begins in that flattened entry. Default: where the set before it ends, or 0.",
        ge=0,
    )
    width: int | None = option(None, "Numbers for each entity. Default: a row of a 2-D Box.", ge=1)
    count: int | Literal["agents", "others"] | None = option(
        None, "How many entities: a number, one for each agent, or one fewer. Default: all that follow."
    )
    present: int | None = option(None, "The column that tells entities from padding. Default: none.", ge=0)
    absent: float = option(0.0, "What that column holds in padding.")
    actions: int | None = option(
        None, "The action that picks the first entity; the next picks the next.", ge=0
    )
    extends: str | None = option(None, "An earlier set, of whose entities these are further columns.")
    agents: str | None = option(None, "A pattern for the agents that see the set. Default: all.")
    state: bool = option(False, "The set is in the global state, not in the agents' observations.")


class _Declared(Options):
    entities: dict[str, EntitySet] = option({}, "")


def declared_by(metadata: Any) -> dict[str, EntitySet]:
    """The sets in an environment's `metadata`."""
    found = metadata.get("entities") if isinstance(metadata, Mapping) else None
    if not isinstance(found, Mapping) or not all(isinstance(each, Mapping) for each in found.values()):
        return {}  # the word may mean something else to that environment
    try:
        return _Declared.parse({"entities": found}).entities
    except ConfigError as error:
        raise ConfigError(f"The environment's metadata declares its entities wrongly. {error}") from None


def with_entities(spec: EnvSpec, declared: Mapping[str, EntitySet], asked: bool) -> EnvSpec:
    """`spec` with the sets of its Sequence and Graph spaces, and those `declared`.

    Unless the user `asked` for them, the declared ones are only on offer.
    """
    groups, unseen = [], {name for name, each in declared.items() if not each.state}
    for group, description in zip(spec.groups, spec.description["groups"]):
        own = {
            name: each
            for name, each in declared.items()
            if not each.state and any(fnmatch.fnmatchcase(str(a), each.agents or "*") for a in group.agents)
        }
        unseen -= own.keys()
        what = f"observation of agent {group.agents[0]!r}"
        sets = _Layout(group.observation, group.action, spec.agent_num, what).resolve(own)
        groups.append(description | ({"entities": sets} if sets else {}))
    for name in sorted(unseen):
        raise ConfigError(
            f"entities.{name}.agents is '{declared[name].agents}', which matches none of {spec.agents}."
        )
    fields: dict[str, Any] = {"groups": groups}
    of_state = {name: each for name, each in declared.items() if each.state}
    if spec.state and (sets := _Layout(spec.state, None, spec.agent_num, "global state").resolve(of_state)):
        fields["state_entities"] = sets
    if (asked and declared) or any(leaf["kind"] in ("sequence", "graph") for leaf in spec.observed_leaves()):
        fields["entities_asked"] = True
    return spec.changed(**fields)


class _Layout:
    """Places sets in one vector. A set's `blocks` are the (start, width) of its runs of columns."""

    def __init__(self, codec: ObservationCodec, action: ActionCodec | None, agents: int, what: str) -> None:
        self._codec, self._action, self._agents, self._what = codec, action, agents, what
        self._sets: dict[str, Description] = {}
        self._ends: dict[tuple, int] = {}  # in each entry, of the last set
        self._taken: dict[int, str] = {}

    def resolve(self, declared: Mapping[str, EntitySet]) -> list[Description]:
        for path, leaf, offset in self._codec.numbers:
            self._sets |= {each["name"]: each for each in _of_leaf(_name(path), leaf, offset)}
        for name, each in declared.items():
            path, leaf, offset = self._entry(name, each)
            if leaf["kind"] == "box":
                found = self._place(name, each, path, leaf, offset)
            else:
                keys = [
                    key for key in EntitySet.model_fields if key not in ("key", "actions", "agents", "state")
                ]
                each.refuse_unused(f"the space of '{name}' already says where its entities are", *keys)
                found = self._sets[_name(path)]
            if each.actions is not None:
                self._point(name, found, each.actions, any_count=leaf["kind"] != "box")
        return list(self._sets.values())

    def _entry(self, name: str, declared: EntitySet) -> tuple[tuple, Description, int]:
        entries = {_name(entry[0]): entry for entry in self._codec.numbers if entry[1]["kind"] != "choice"}
        key = declared.key
        if key is None and len(entries) == 1:
            return next(iter(entries.values()))
        wanted = name if key is None else _name(tuple(key) if isinstance(key, list) else (key,))
        if wanted not in entries:
            remedy = f"Set its key to one of {list(entries)}." if entries else "It holds no Box of numbers."
            images = " To read an image as rows, set env.image_layout=flat." * (len(self._codec.parts) > 1)
            raise self._misfit(name, f"there is no entry '{wanted}'", remedy + images)
        return entries[wanted]

    def _place(
        self, name: str, declared: EntitySet, path: tuple, leaf: Description, offset: int
    ) -> Description:
        size, shape = math.prod(leaf["shape"]), leaf["shape"]
        start = self._ends.get(path, 0) if declared.start is None else declared.start
        if (width := declared.width or (math.prod(shape[1:]) if len(shape) > 1 else None)) is None:
            raise self._misfit(name, "a flat vector has no rows", "Give the set a width.")
        earlier = self._sets.get(declared.extends or "")
        if declared.extends is not None and earlier is None:
            raise self._misfit(name, f"it extends '{declared.extends}'", "Declare that set before it.")
        count: Any = {"agents": self._agents, "others": self._agents - 1}.get(
            str(declared.count), declared.count
        )
        if count is None:
            count = earlier["count"] if earlier else max(math.ceil((size - start) / width), 0)
        if count < 0 or start + count * width > size:
            raise self._misfit(
                name, f"{count}x{width} from {start} ends at {start + count * width}, past the {size} numbers"
            )
        if earlier is not None and count != earlier["count"]:
            raise self._misfit(
                name, f"it has {count} entities, and '{declared.extends}' has {earlier['count']}"
            )
        if declared.present is None:
            declared.refuse_unused(f"the set '{name}' has no `present`", "absent")
        elif declared.present >= width:
            raise self._misfit(name, f"its rows are {count}x{width}, with no column {declared.present}")
        for column in range(offset + start, offset + start + count * width):
            if self._taken.setdefault(column, name) != name:
                raise self._misfit(name, f"it overlaps '{self._taken[column]}' at {column - offset}")
        self._ends[path] = start + count * width
        found = earlier or self._sets.setdefault(name, {"name": name, "count": count, "blocks": []})
        if declared.present is not None:
            before = sum(block[1] for block in found["blocks"])
            found |= {"present": before + declared.present, "absent": declared.absent}
        found["blocks"].append([offset + start, width])
        return found

    def _point(self, name: str, found: Description, first: int, any_count: bool) -> None:
        """With `any_count`, the set's count is only its storage, and the actions may reach fewer."""
        if self._action is None:
            raise self._misfit(name, "actions cannot point into the state", "Remove its `actions`.")
        branches, end = self._action.branches, 0
        for size in branches:
            if first < (end := end + size):
                break
        choices = min(found["count"], end - first) if any_count else found["count"]
        if not first + choices <= end or choices < 0 or not branches:
            raise ConfigError(
                f"entities.{name} needs actions {first} to {first + found['count'] - 1}, but the action "
                f"space is {summarize(self._action.description)}. Set `actions` to the one for its first."
            )
        for other in self._sets.values():
            if "actions" in other and max(first, other["actions"]) < min(
                first + choices, other["actions"] + other["choices"]
            ):
                raise self._misfit(name, f"its actions overlap those of '{other['name']}'")
        found |= {"actions": first, "choices": choices}

    def _misfit(
        self, name: str, problem: str, remedy: str = "Change its start, width or count."
    ) -> ConfigError:
        return ConfigError(
            f"entities.{name} does not fit the {self._what}, {summarize(self._codec.description)}: "
            f"{problem}. {remedy}"
        )


def _name(path: tuple) -> str:
    return ".".join(map(str, path)) or "observation"


def _of_leaf(name: str, leaf: Description, offset: int) -> Iterator[Description]:
    """The sets of a Sequence or a Graph. Each stored row begins with whether it is in use."""
    if leaf["kind"] not in ("sequence", "graph"):
        return
    rows = {
        "name": name,
        "count": leaf["room"],
        "blocks": [[offset, leaf["width"]]],
        "present": 0,
        "absent": 0,
    }
    yield rows
    if leaf["kind"] == "graph":
        blocks = [[offset + leaf["room"] * leaf["width"], leaf["edge_width"]]]
        yield rows | {"name": f"{name}.edges", "count": leaf["edge_room"], "blocks": blocks, "joins": name}
