"""Translation: its recipes, its loss, and the way from sentence pairs to a job."""
