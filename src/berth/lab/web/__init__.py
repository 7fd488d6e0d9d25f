"""The lab's web page."""
