"""How good the models are that tfm trains and loads."""
