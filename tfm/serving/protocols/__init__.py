"""A file for each protocol that the server speaks: its requests, its replies and its errors."""
