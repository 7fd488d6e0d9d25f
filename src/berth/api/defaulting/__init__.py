"""The defaults that the API server sets."""
