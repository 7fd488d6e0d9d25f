"""Renders report blocks as text, Markdown or HTML."""
