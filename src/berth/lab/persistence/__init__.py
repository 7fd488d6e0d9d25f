"""The lab's state file."""
