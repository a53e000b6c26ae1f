"""Wall time from raw text to a fixed quality, against tuned peers."""
