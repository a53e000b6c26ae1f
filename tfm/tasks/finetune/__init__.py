"""Fine-tuning: any problem of `inference/problems` on any backbone."""
