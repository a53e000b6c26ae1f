"""The pretraining of GPT and ELMo, which both predict a token's neighbour."""
