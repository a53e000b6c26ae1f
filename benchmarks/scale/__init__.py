"""Large corpora, GPUs, and runs that are killed."""
