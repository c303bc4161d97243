"""The model bundle, and its two runners: onnxruntime in process, and Triton."""
