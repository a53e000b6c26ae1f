"""Distillation: a small student learns a teacher's answers to text that has no labels."""
