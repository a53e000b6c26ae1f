"""Scores: lists in, numbers out."""
