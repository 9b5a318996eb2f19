"""Comparing runs: read them, group them over seeds, estimate, and write the result in some format."""

from ding_marl.studies.report.api import Report, report

__all__ = ["Report", "report"]
