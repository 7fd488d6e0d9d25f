"""Reads manifests, cluster dumps and `--nodes` specifications into objects."""
