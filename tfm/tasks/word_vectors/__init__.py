"""The training of word2vec and GloVe."""
