"""Choosing, when a run starts, the settings that its user left open."""
