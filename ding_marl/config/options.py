"""The base of every section of a config. Each section is declared beside the code that reads it."""

import types
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic import ValidationInfo as _Info

from ding_marl.config.hints import key_hint
from ding_marl.config.lenient.text import SPLIT_NUMBER, is_split_number
from ding_marl.errors import ConfigError
from ding_marl.registry import Registry


def option(default: Any, meaning: str, **limits: Any) -> Any:
    """Declare an option. `limits` are pydantic's: `ge`, `gt`, `le`, `lt`, `min_length`."""
    return Field(default, description=meaning, **limits)


def choice(
    registry: Registry, default: str | None, meaning: str = "", optional: bool = False, **marks: Any
) -> Any:
    """Declare a section whose `type` names an entry of `registry`, and whose other keys are that entry's."""
    return option(
        None if optional else {}, meaning, json_schema_extra={"choice": (registry, default), **marks}
    )


def editable(default: Any, meaning: str, **limits: Any) -> Any:
    """An option that may be changed in a run's config.yaml before a resume."""
    return option(default, meaning, json_schema_extra={"editable": True}, **limits)


def incidental(default: Any, meaning: str, **limits: Any) -> Any:
    """An editable option that does not change what is learned, so that sweeps and reports overlook it."""
    return option(default, meaning, json_schema_extra={"editable": True, "incidental": True}, **limits)


class Options(BaseModel):
    """A section of a config. Unknown keys are refused."""

    # A run uses few of the sections, so each one's validator is built when it is first needed.
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, validate_default=True, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_loosely_typed(cls, value: Any, info: _Info) -> Any:
        field = cls.model_fields[str(info.field_name)]
        kinds = typing.get_args(field.annotation) or (field.annotation,)
        chosen: Any = (
            field.json_schema_extra.get("choice") if isinstance(field.json_schema_extra, dict) else None
        )
        if isinstance(value, bool) and bool not in kinds and (int in kinds or float in kinds):
            raise ValueError(f"Expected a number, got {str(value).lower()}")
        if value is None and field.default == {}:  # a YAML section whose lines are all commented out
            value = {}
        if (
            isinstance(value, str)
            and type(None) in kinds
            and (value == "None" or (value.lower() == "none" and str not in kinds))
        ):
            return None
        if chosen or not isinstance(value, str):
            return validate_choice(chosen[0], value, chosen[1]) if chosen else value
        names = [name for name in _literals(field.annotation) if str(name).lower() == value.lower()]
        return names[0] if len(names) == 1 else value

    def refuse_unused(self, reason: str, *keys: str) -> None:
        """Refuse a change to any of `keys`, which nothing would read because of `reason`."""
        for key in keys:
            value: Any = self
            default: Any = type(self).model_construct()
            for part in key.split("."):
                value, default = getattr(value, part), getattr(default, part)
            if value != default:
                raise ConfigError(f"'{key}' is set but unused, because {reason}. Remove it, or change that.")

    @classmethod
    def is_marked(cls, key: str, mark: Literal["editable", "incidental"]) -> bool:
        """Whether the dotted `key`, or a section that holds it, was declared so."""
        name, _, rest = key.partition(".")
        if (field := cls.model_fields.get(name)) is None:
            return False
        marks: Any = field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}
        if mark in marks:
            return True
        sections = [field.annotation]
        registry, default = marks.get("choice", (None, None))
        if default is not None:  # the key may be any part's
            sections = [getattr(registry.get(part), "Options", None) for part in registry.names()]
        return any(
            isinstance(each, type) and issubclass(each, Options) and each.is_marked(rest, mark)
            for each in sections
        )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise one ConfigError with a line for each mistake."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise ConfigError("\n".join(_explain(cls, values, error))) from None


class Component(Options):
    """The section of a part that is chosen by name from a registry."""

    type: str = option("", "Registry name.")

    def arguments(self) -> dict[str, Any]:
        """The options as keyword arguments for the part's constructor."""
        return {key: value for key, value in self if key != "type"}


class _UncheckedComponent(Component):
    """For parts that declare no `Options`: their constructor gets the keys as they are."""

    model_config = ConfigDict(extra="allow")


def validate_choice(registry: Registry, section: Any, default: str | None = None) -> Any:
    """Validate a section against the `Options` of the registry entry that its `type` names."""
    if section is None or isinstance(section, Component):
        return section
    if not isinstance(section, Mapping):
        raise ValueError(f"Expected a section with a 'type' key, got {section!r}. Write ….type={section}")
    name = section.get("type", default)
    if name is None:
        raise ValueError(f"'type' is missing. Choose from: {', '.join(registry.names())}")
    options = getattr(registry.get(name), "Options", _UncheckedComponent)
    return options.model_validate({**section, "type": name.lower()})


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf of a nested mapping, under its dotted key."""
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _literals(annotation: Any) -> list[Any]:
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return [name for kind in typing.get_args(annotation) if is_union for name in _literals(kind)]


def _explain(schema: type[Options], values: Mapping[str, Any], error: ValidationError) -> Iterator[str]:
    unknown = [problem["loc"] for problem in error.errors() if problem["type"] == "extra_forbidden"]
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            if isinstance(problem["input"], Mapping) and problem["input"]:
                key = next(flatten(problem["input"], f"{key}."))[0]
            if "." in str(problem["loc"][-1]):
                yield f"The key '{key}' has dots, as only KEY=VALUE may. Write nested sections."
            else:
                yield f"Unknown or unused key '{key}'. {key_hint(key, _real_keys(schema, values, unknown))}"
        elif is_split_number(problem["input"]):
            yield f"{key}: Got {problem['input']!r}, in which {SPLIT_NUMBER}."
        elif problem["type"] == "value_error":
            cause = str(problem["ctx"]["error"]).rstrip(".")
            yield f"{key}: {cause}." if key else f"{cause}."
        elif problem["type"] == "model_type":
            yield f"{key}: Expected a section of keys, got {problem['input']!r}."
        else:
            yield f"{key}: {problem['msg']}, got {problem['input']!r}."


def _real_keys(schema: type[Options], values: Mapping[str, Any], unknown: Collection[Any]) -> list[str]:
    try:
        chosen = schema.model_validate(_types_only(values, unknown))
    except ValidationError:
        return list(schema.model_fields)
    return [name for name, _ in flatten(chosen.model_dump(serialize_as_any=True))]


def _types_only(
    values: Mapping[str, Any], unknown: Collection[Any], path: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Just the choices of parts, which are what decides the set of keys."""
    known = {key: value for key, value in values.items() if (*path, key) not in unknown}
    kept = {
        key: _types_only(value, unknown, (*path, key))
        for key, value in known.items()
        if isinstance(value, Mapping)
    }
    return {key: value for key, value in kept.items() if value} | (
        {"type": known["type"]} if "type" in known else {}
    )
