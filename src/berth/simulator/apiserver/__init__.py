"""The writes of the simulated API server."""
