"""Fine-tuning: a file for each kind of problem, and the task, presets, runs and predictor that they share."""
