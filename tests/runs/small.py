"""A run of five iterations, and ways to disturb it and to look at its folder."""

import json

from ding_marl import load_metrics
from ding_marl.config.files import merge, nest
from tests.helpers import brief

GAME = brief(
    "qmix",
    {
        "env.env_id": "games/two_step",
        "max_env_step": 320,
        "checkpoint.every_seconds": 0,
        "policy.eval.every_steps": 64,
        "policy.learn.update_per_collect": 1,
    },
)


def game(settings):
    values = GAME
    for key, value in settings.items():
        values = merge(values, nest(key, value))
    return values


class Crash(Exception):
    pass


def at(step, action):
    return lambda ctx: action() if ctx.env_step == step else None


def crash():
    raise Crash("the licence server has gone")


def untimed(folder):
    return [
        {key: value for key, value in row.items() if not key.startswith("time/")}
        for row in load_metrics(folder)
    ]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())
