"""Rewrite ONNX models. Large weights stay on disk throughout, so memory follows the largest tensor, not the model."""
