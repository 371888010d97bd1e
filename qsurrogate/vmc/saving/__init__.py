"""Checkpoints: what they hold, which run they belong to, and how they reach the disk."""
