"""BERT's pretraining: its recipes, its losses, and the way from raw text to a job."""
