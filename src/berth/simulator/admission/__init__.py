"""Admission control: the plugins that mutate and validate an object before the API server stores it."""
