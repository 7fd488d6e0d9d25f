"""`berth run`: executes scheduling results against a real API server."""
