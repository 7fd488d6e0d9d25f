"""The plugin interface, and the runtime that calls the plugins of one profile."""
