"""A model to try HaoLine on: the BERT-base architecture, exported without its weights."""

from pathlib import Path

EXAMPLE = Path(__file__).with_name("bert_base.onnx")
