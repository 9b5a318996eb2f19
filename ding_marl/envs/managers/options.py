"""What the built-in managers have in common."""

from ding_marl.config import Component
from ding_marl.config.options import incidental


class ManagerOptions(Component):
    max_restarts: int = incidental(
        0, "How often in all a copy that crashed may be rebuilt. Its episode is cut.", ge=0
    )
    process_per_copy: bool | None = incidental(
        None, "Give each copy a process of its own. Default: only if a probe finds that copies clash."
    )
