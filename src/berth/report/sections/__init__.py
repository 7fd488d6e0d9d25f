"""Builds the report blocks of each analysis."""
