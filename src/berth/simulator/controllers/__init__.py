"""The controllers of kube-controller-manager, and the code that they share."""
