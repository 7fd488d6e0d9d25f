"""`kubectl apply` and `kubectl drain`, against the simulator."""
