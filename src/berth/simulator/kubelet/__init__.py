"""The simulated kubelet: admission, pod status and memory eviction."""
