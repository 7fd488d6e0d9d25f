"""Real clusters: list and watch, binding and leader election."""
