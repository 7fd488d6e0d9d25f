"""The plugins of kube-scheduler, under their upstream names. `registry` lists them."""
