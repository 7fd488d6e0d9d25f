"""A Kubernetes API client: kubeconfig, requests, list and watch."""
