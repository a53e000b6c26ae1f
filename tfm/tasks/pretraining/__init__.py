"""What all pretrained models share: their raw text, their first weights, and what they can do once loaded."""
