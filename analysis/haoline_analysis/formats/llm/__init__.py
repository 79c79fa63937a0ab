"""safetensors, Hugging Face folders and GGUF, and decoders built from their configuration."""
