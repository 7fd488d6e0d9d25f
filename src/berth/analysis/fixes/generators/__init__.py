"""Candidate changes for each failure cause."""
