"""The mathematics: returns, losses, distributions and normalisers, free of any policy."""
