"""Node lifecycle, evictions, disruption budgets and garbage collection."""
