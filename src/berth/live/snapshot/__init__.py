"""`berth snapshot`: a redacted dump of a real cluster."""
