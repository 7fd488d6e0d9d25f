"""Builds a simulated cluster from a dump, and infers what a partial dump omits."""
