"""The list of named stages that one iteration calls in turn.

A stage is any callable on the Context. It may also have `start(ctx)` and `finish(ctx)`, called once around
the loop, `transform_batch(batch, ctx)`, and `state_dict()` and `load_state_dict(state)` if it has state.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ConfigDict, model_validator

from ding_marl.config import Component
from ding_marl.config.options import validate_choice
from ding_marl.errors import ConfigError, checkpoint_misfit, notice, suggest
from ding_marl.middleware.context import Context
from ding_marl.registry import STAGE_REGISTRY

Stage = Callable[[Context], Any]


class NamedStage(NamedTuple):
    name: str
    stage: Any


class StageSection(Component):
    """A registered stage in a config: its own keys, and optionally `before` or `after`."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _check_own_keys(cls, section: Any) -> Any:
        place = (
            _placement(section)
            if isinstance(section, Mapping) and section.get("type") in STAGE_REGISTRY
            else {}
        )
        if len(place) > 1:
            raise ValueError("A stage takes `before` or `after`, not both. Remove one")
        own = {key: section[key] for key in section if key not in place} if place else section
        return dict(validate_choice(STAGE_REGISTRY, {} if own is None else own)) | place

    def placement(self) -> dict[str, str]:
        return _placement(dict(self))

    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in super().arguments().items() if key not in self.placement()}


class Stages:
    """Iterating gives (name, stage) pairs in the order in which they run."""

    def __init__(self) -> None:
        self._list: list[NamedStage] = []
        self.built_in: dict[str, Any] = {}  # also those that were taken out
        self._as_configured: list[list[str]] = []

    def __iter__(self) -> Iterator[NamedStage]:
        return iter(self._list.copy())

    def __len__(self) -> int:
        return len(self._list)

    def __contains__(self, name: object) -> bool:
        return name in self.names()

    def __getitem__(self, name: str) -> Any:
        return self._list[self._index(name)].stage

    def __repr__(self) -> str:
        return f"Stages({', '.join(self.names())})"

    def names(self) -> list[str]:
        return [each.name for each in self._list]

    def insert_before(self, anchor: str, stage: Stage, name: str | None = None) -> str:
        """Gives the stage's name: `name`, or else its own `name`, or that of its function or class."""
        return self._insert(self._index(anchor), stage, name)

    def insert_after(self, anchor: str, stage: Stage, name: str | None = None) -> str:
        return self._insert(self._index(anchor) + 1, stage, name)

    def replace(self, name: str, stage: Stage) -> Any:
        """`stage` takes the place and the name of another, which is returned."""
        old = self[name]
        self._list[self._index(name)] = NamedStage(name, _checked(stage))
        return old

    def remove(self, name: str) -> Any:
        return self._list.pop(self._index(name)).stage

    def fill(
        self, built_in: dict[str, Stage], sections: Sequence[StageSection], given: Sequence[Stage]
    ) -> None:
        """The list that a config and the argument `stages` ask for."""
        self.built_in, self._list = built_in, [NamedStage(*each) for each in built_in.items()]
        built = [(each, STAGE_REGISTRY.build(each.type, **each.arguments())) for each in sections]
        for stage, name in [(s, each.type) for each, s in built if not each.placement()] + [
            (s, None) for s in given
        ]:
            self.insert_before("logger", stage, self._free(name or _own_name(stage)))
        last: dict[str, str] = {}  # so that several after one stage keep the config's order
        for section, stage in built:
            for side, anchor in section.placement().items():
                if side == "before":
                    self.insert_before(anchor, stage, self._free(section.type))
                else:
                    last[anchor] = self.insert_after(
                        last.get(anchor, anchor), stage, self._free(section.type)
                    )
        self._as_configured = self._sources()

    def with_hook(self, hook: str) -> list[NamedStage]:
        """The stages whose method `hook` is to be called. A built-in stage's still is if it has given way to
        a stage that lacks one, such as a function that calls it.
        """
        owners = (
            NamedStage(name, stage if hasattr(stage, hook) else self.built_in.get(name))
            for name, stage in self._list
        )
        return [owner for owner in owners if hasattr(owner.stage, hook)]

    def with_state(self) -> dict[str, Any]:
        """By their keys in a checkpoint: a stage's `checkpoint_key`, or else the name of its class.

        A built-in stage that was taken out is among them, since its replacement may be calling it, unless
        that replacement has its key.
        """
        chosen = dict(self.built_in)
        for name, stage in self._list:
            if name in chosen and getattr(stage, "checkpoint_key", None) == _key(chosen[name]):
                chosen[name] = stage
        keyed: dict[str, Any] = {}
        for stage in {id(each): each for each in [*chosen.values(), *(s for _, s in self._list)]}.values():
            if hasattr(stage, "state_dict"):
                key = _key(stage)
                while key in keyed:
                    key += "+"
                keyed[key] = stage
        return keyed

    def describe(self) -> dict[str, Any]:
        """For a checkpoint: each stage's name and its function's or class's, now and before any edit."""
        return {"stages": self._sources(), "configured": self._as_configured}

    def arrange_as(self, described: dict[str, Any] | None) -> None:
        """Make the edits that `describe` recorded again, unless this list has edits of its own."""
        if described is None or described["stages"] == described["configured"]:
            return
        if self._sources() != self._as_configured:
            return
        then, now = ([source for _, source in each] for each in (described["stages"], self._sources()))
        for name, source in described["stages"]:
            if [name, source] not in described["configured"] and then.count(source) > 1 and source in now:
                raise ConfigError(
                    f"The run had several stages called '{source}', and which of those given goes where "
                    "cannot be told. Open it with Trainer.resume, and make the same edits to its `stages`."
                )
        unplaced, self._list = self._list, []
        for name, source in described["stages"]:
            # A built-in stage stands in for a replacement that is not given again.
            fitting = [each for each in unplaced if _own_name(each.stage) == source]
            fitting.sort(key=lambda each: each.name != name)
            for found in (fitting or [each for each in unplaced if each.name == name])[:1]:
                unplaced = [each for each in unplaced if each is not found]
                self._list.append(NamedStage(name, found.stage))
        for name, stage in unplaced:
            if name in self.built_in and all(name != each for each, _ in described["configured"]):
                self._list.append(NamedStage(name, stage))  # an edit of the config has asked for it since
            elif name not in self.built_in and [name, _own_name(stage)] not in described["configured"]:
                self._insert(
                    self._index("logger") if "logger" in self else len(self), stage, self._free(name)
                )

    def load(self, states: dict[str, Any], described: dict[str, Any] | None) -> None:
        """Give each stage its saved state, and speak of any difference from the list that was saved."""
        if described is None:  # 0.1.0 gave the logger its key last, after any stage of that class name
            keys = [key for key in states if key.rstrip("+") == "Logger"]
            states = states | dict(zip(keys, (states[key] for key in [*keys[-1:], *keys[:-1]])))
        stages = self.with_state()
        for key in (_key(each) for each in self.built_in.values() if hasattr(each, "state_dict")):
            if key not in states:
                raise checkpoint_misfit(f"it lacks the state of the stage '{key}'")
        for key in states.keys() & stages.keys():
            stages[key].load_state_dict(states[key])
        then = [] if described is None else described["stages"]
        gone = {source for _, source in then} - {source for _, source in self._sources()}
        for name in sorted(gone | (states.keys() - stages.keys())):
            notice(f"The run had a stage '{name}', which is not given now. Pass it in `stages` to keep it.")
        if described is not None and not gone and then not in (described["configured"], self._sources()):
            notice(
                f"The run's stages were {', '.join(name for name, _ in then)}, and are now "
                f"{', '.join(self.names())}."
            )

    def _sources(self) -> list[list[str]]:
        return [[name, _own_name(stage)] for name, stage in self._list]

    def _index(self, name: str) -> int:
        if name not in (names := self.names()):
            raise ConfigError(
                f"There is no stage '{name}'.{suggest(str(name), names)} The stages are {', '.join(names)}."
            )
        return names.index(name)

    def _insert(self, index: int, stage: Stage, name: str | None) -> str:
        if name in self:
            raise ConfigError(f"There is already a stage called '{name}'. Choose another name.")
        self._list.insert(index, NamedStage(name or self._free(_own_name(stage)), _checked(stage)))
        return self._list[index].name

    def _free(self, name: str) -> str:
        numbered = (f"{name}_{number}" for number in range(2, len(self) + len(self.built_in) + 3))
        return next(each for each in (name, *numbered) if each not in self and each not in self.built_in)


def _checked(stage: Any) -> Stage:
    if not callable(stage):
        raise ConfigError(
            f"A stage is a function or an object that can be called with the Context; got {stage!r}."
        )
    return stage


def _own_name(stage: Any) -> str:
    names = (getattr(stage, attribute, None) for attribute in ("name", "__name__"))
    return next((name for name in names if isinstance(name, str)), type(stage).__name__)


def _key(stage: Any) -> str:
    return getattr(stage, "checkpoint_key", type(stage).__name__)


def _placement(section: Mapping[str, Any]) -> dict[str, str]:
    """A stage that has an argument of its own called `before` or `after` keeps it."""
    entry = STAGE_REGISTRY.get(section["type"])
    own = {*inspect.signature(entry).parameters, *getattr(entry, "Options", Component).model_fields}
    return {
        key: section[key]
        for key in ("before", "after")
        if key not in own and isinstance(section.get(key), str)
    }
