"""`berth plan`: where pods are placed when manifests are applied."""
