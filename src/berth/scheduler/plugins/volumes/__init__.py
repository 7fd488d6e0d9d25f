"""Plugins for claims, volumes and inline disks."""
