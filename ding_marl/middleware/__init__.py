"""The stages of training, and the loop that runs them."""

from ding_marl.middleware.context import Context

__all__ = ["Context"]
