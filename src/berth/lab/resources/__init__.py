"""The resources that the lab serves, and their conversion and serialization."""
