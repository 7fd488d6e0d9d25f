"""Credentials: files, exec plugins and OIDC."""
