"""Off-policy actor-critics: a base for the family, then a file for each algorithm."""
