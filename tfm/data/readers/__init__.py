"""Bytes to records: lines, tables, documents, CoNLL, SQuAD and TensorFlow Datasets."""
