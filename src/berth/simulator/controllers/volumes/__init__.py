"""Volume binding, provisioning and attachment."""
