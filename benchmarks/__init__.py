"""The scripts behind docs/results.md. Run one from the project's root, as `python -m benchmarks.speed.compare`."""
