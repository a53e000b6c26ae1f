"""Tagging: entities, and plain tags such as parts of speech."""
