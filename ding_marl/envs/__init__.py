"""Environments: what they look like, how any of them is stepped as a batch, and how episodes are run."""

from ding_marl.envs.batched import BatchedEnv
from ding_marl.envs.spec import EnvSpec, Group

__all__ = ["BatchedEnv", "EnvSpec", "Group"]
