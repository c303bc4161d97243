"""Tiny ONNX models, written as text."""

import onnx.parser


def onnx_model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}').SerializeToString()
