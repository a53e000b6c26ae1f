"""Classification, with one label or several."""
