"""Where a call runs: environments, worker processes, and an adapter for each framework."""
