"""`berth why`: the failure reasons or scores of a pod."""
