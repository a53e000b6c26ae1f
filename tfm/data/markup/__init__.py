"""What a text holds beside its language: tags, placeholders, and the structure of a file."""
