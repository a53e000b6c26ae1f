"""The names of an ONNX export's own files. This imports no JAX, so an export can be opened without it."""

MODEL, LABELS = "model.onnx", "labels.json"
# A graph of an embedder's Dense layers alone. With the suffix .onnx, other libraries might take it for the model.
DENSE = "dense.pb"
# A key in the metadata of a graph whose rows may hold several texts. Their `attention_mask` is then one more than the
# place where each token's text starts, so a usual mask of ones and zeros means one text.
JOINS_TEXTS = "tfm_joins_texts"
