"""`berth drill`: the effects of node failures, drains and taints."""
