"""Object metadata, selectors, quantities and timestamps."""
