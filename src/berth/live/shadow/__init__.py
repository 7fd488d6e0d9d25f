"""`berth run --shadow`: compares another scheduler's bindings with berth's results."""
