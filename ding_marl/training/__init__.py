"""A run: its config, the Trainer that sets it up and drives it, and reading it back."""
