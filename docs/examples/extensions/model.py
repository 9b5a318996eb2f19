"""A network for one agent: rows of observations to a Q value or logit for each choice."""

from torch import nn

from ding_marl.registry import MODEL_REGISTRY


@MODEL_REGISTRY.register("small")
def small(spec, width=32):
    (group,) = spec.groups  # agents with equal spaces form a group
    return nn.Sequential(
        nn.Linear(group.observation.size, width), nn.GELU(), nn.Linear(width, group.action.choices)
    )
