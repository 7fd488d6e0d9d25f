"""The cluster simulator: an object store, a virtual clock, admission and controllers."""
