"""The kinds of fine-tuned head. Each reads its files, makes windows, and turns logits into predictions."""
