"""The export of an encoder to ONNX."""
