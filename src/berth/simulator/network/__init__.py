"""Endpoints, EndpointSlices and cluster DNS."""
