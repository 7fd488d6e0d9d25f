"""Plugins that read the labels, taints, host ports and images of a node."""
