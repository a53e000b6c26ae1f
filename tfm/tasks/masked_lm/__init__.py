"""BERT's pretraining: its presets, its task on the training loop, and the trained encoder."""
