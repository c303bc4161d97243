"""Makes a stage of anyone's ONNX model, from the card that describes it."""
