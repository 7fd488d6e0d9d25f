"""A real Kubernetes control plane to compare berth with, and input generators for both."""
