"""The Kubernetes API: typed objects, quantities, selectors, defaulting, patches and validation."""
