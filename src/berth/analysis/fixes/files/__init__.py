"""Expresses a fix as a diff of the user's manifests."""
