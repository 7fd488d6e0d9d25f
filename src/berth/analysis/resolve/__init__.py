"""`berth resolve`: DNS answers, and the pods that receive the traffic."""
