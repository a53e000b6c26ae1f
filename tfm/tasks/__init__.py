"""An objective each: its options, its recipes, and the way from its data to its loss."""
