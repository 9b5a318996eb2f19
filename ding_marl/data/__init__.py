"""The batch record and the replay buffers."""

from ding_marl.data.record import Batch, Observed, Steps

__all__ = ["Batch", "Observed", "Steps"]
