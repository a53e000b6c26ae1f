"""Fine-tuning: any `Problem` on any backbone. Each problem has a folder beside this one."""
