"""Checks for manifests that apply cleanly and are probably wrong."""
