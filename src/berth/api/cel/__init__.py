"""The Common Expression Language, as Kubernetes configures it. `compiler.compile_expression` is the entry point."""
