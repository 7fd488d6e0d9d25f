"""Searches for changes that resolve a finding, and verifies each in the simulator."""
