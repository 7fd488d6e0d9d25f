"""Dynamic resource allocation: the DynamicResources plugin and its device allocator."""
