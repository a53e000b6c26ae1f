"""word2vec and GloVe: their tasks on the training loop, and the vectors that they leave."""
