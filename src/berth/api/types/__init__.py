"""Typed views of the kinds that berth reads."""
