"""TensorRT engines and trtexec JSON, read without TensorRT or a GPU."""
