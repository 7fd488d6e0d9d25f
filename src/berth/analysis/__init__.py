"""The analyses behind the commands: each takes a simulated cluster and returns a result value."""
