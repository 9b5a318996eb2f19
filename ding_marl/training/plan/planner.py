"""Laying a plan's decisions over a config, wherever its user has not spoken."""

import contextlib
import operator
from collections.abc import Mapping
from typing import Any

from ding_marl.config.files import merge, nest
from ding_marl.config.options import flatten
from ding_marl.errors import ConfigError
from ding_marl.training.schema import Config

# Saved weights fit only networks that were built with the same values of these.
NETWORK_KEYS = (
    "policy.model.",
    "policy.mixer.",
    "policy.entities.",
    "policy.obs_norm",
    "policy.share_params",
    "policy.critic",  # and policy.critic_clock
    "policy.convolutions",
    "policy.least_lambda",
    "env.image_layout",
    "env.time_limit_is_terminal",  # which adds the clock
)


class Planner:
    """`config` is as it stands after the decisions so far."""

    def __init__(self, config: Config, keeps_networks: bool) -> None:
        """With `keeps_networks`, the networks and their inputs are someone else's to choose."""
        self.config, self.keeps_networks = config, keeps_networks
        self._taken = {key for key, _ in flatten(config.as_given())}

    def __getitem__(self, key: str) -> Any:
        return operator.attrgetter(key)(self.config)

    def is_set(self, key: str) -> bool:
        return key in self._taken

    def decide(self, reason: str, values: Mapping[str, Any]) -> None:
        """Set those of `values` that are still open, and that this algorithm and the user's keys allow."""
        self.impose(
            reason,
            {
                key: v
                for key, v in values.items()
                if not (self.keeps_networks and key.startswith(NETWORK_KEYS))
            },
        )

    def impose(self, reason: str, values: Mapping[str, Any]) -> None:
        """As `decide`, for keys of the networks too."""
        made: dict[str, Any] = {}
        for key, value in values.items():
            if key not in self._taken:
                with contextlib.suppress(ConfigError, AttributeError):
                    self[key]  # a part that declares no options would accept any key
                    self.config, made[key] = self.config.changed({key: value}), value
        self._note(reason, list(made))

    def choose_policy(self, name: str, reason: str) -> bool:
        """Gives whether the keys that the user has set suit that algorithm."""
        given = self.config.as_given().get("policy") or {}
        try:
            self.config = self.config.replaced("policy", merge(given, nest("type", name)))
        except ConfigError:
            return False
        self._note(reason, ["policy.type"])
        return True

    def choose_world_model(self, name: str, reason: str) -> None:
        """Unless the user's keys rule one out."""
        with contextlib.suppress(ConfigError):
            self.config = self.config.changed({"world_model": {"type": name}})
            self._note(reason, ["world_model.type"])

    def _note(self, reason: str, keys: list[str]) -> None:
        if keys:
            self._taken |= {*keys}
            self.config = self.config.changed(
                {"planned": [*self.config.planned, {"keys": keys, "reason": reason}]}
            )
