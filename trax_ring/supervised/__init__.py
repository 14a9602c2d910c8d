"""Training: the one loop, its update rules and what surrounds it."""
