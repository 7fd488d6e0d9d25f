"""The scheduler's cached cluster state, updated incrementally."""
