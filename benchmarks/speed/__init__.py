"""How fast tfm trains and answers, and in how much memory."""
