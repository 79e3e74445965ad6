"""The `.keras` archive, and the exports: a SavedModel or an ONNX file."""
