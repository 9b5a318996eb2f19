"""What the built-in managers have in common."""

from ding_marl.config import Component
from ding_marl.config.options import incidental
from ding_marl.envs.options import Interpreter


class ManagerOptions(Interpreter, Component):
    max_restarts: int = incidental(
        0, "How often in all a copy that crashed may be rebuilt. Its episode is cut.", ge=0
    )
    process_per_copy: bool | None = incidental(
        None, "Give each copy a process of its own. Default: only if a probe finds that copies clash."
    )
