"""GPT and ELMo, which both predict a token's neighbour: their presets, their task, and the trained models."""
