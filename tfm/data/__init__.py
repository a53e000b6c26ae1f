"""From files to batches: `readers`, then `tokenizers`, then `datasets`. It knows no model."""
