"""Policy gradients on fresh rollouts: a base for the family, then a file for each algorithm."""
