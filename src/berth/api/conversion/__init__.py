"""Conversion of the built-in kinds whose fields differ between API versions."""
