"""The names of an ONNX export's own files. This imports no JAX, so an export can be opened without it."""

MODEL, LABELS = "model.onnx", "labels.json"
# A graph of an embedder's Dense layers alone. With the suffix .onnx, other libraries might take it for the model.
DENSE = "dense.pb"
