"""TFLite models, and what the Edge TPU compiler would do with them."""
