"""`berth fit`: how many replicas fit, or how many nodes are needed."""
