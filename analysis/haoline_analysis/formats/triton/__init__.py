"""Model folders of the Triton Inference Server."""
