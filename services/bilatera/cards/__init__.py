"""`bilatera models add`: checks an ONNX file against its card, and puts both into a bundle."""
