"""Renders analysis results as text, Markdown or HTML."""
