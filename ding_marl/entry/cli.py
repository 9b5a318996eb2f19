"""Where the `ding-marl` launcher of an editable install of 0.1.0 looks for the command."""

from ding_marl.cli import main

__all__ = ["main"]
