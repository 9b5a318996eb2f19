"""Typed options, and reading them from files and the command line."""

from ding_marl.config.options import Component, Options, choice, option

__all__ = ["Component", "Options", "choice", "option"]
