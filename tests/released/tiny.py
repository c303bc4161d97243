"""Writes a test-only bundle of box filters. Nothing in it is trained: it scores bright blobs."""

import hashlib
import json

import onnx.parser

FINE = {"spacing_mm": 2.5, "rows": 128, "columns": 96}
COARSE = {"spacing_mm": 5.0, "rows": 64, "columns": 48}
IMAGE, SMALL, MAP = [1, 128, 96], [1, 64, 48], [1, 32, 24]


def blur(source, size):
    return f"AveragePool<kernel_shape=[{size},{size}], pads={[size // 2] * 4}>({source})"


def pool(source, size, kind="Average"):
    return f"{kind}Pool<kernel_shape=[{size},{size}], strides=[{size},{size}]>({source})"


def squash(name, source, *, middle, gain):
    """A sigmoid that is a half where `source` is `middle`."""
    return f"""{name}_a = Constant<value_float={middle:f}>()  {name}_b = Constant<value_float={gain:f}>()
        {name}_c = Sub({source}, {name}_a)  {name}_d = Mul({name}_c, {name}_b)  {name} = Sigmoid({name}_d)"""


def highest(name, source):
    return f"{name}_all = GlobalMaxPool({source})  {name} = Flatten({name}_all)"


# How much brighter a place is than the brightest of its four diagonal neighbours, 14 mm away.
BLOBS = f"""near = {blur("image", 5)}  rim = Constant<value_ints=[0,0,4,4,0,0,4,4]>()  rimmed = Pad(near, rim)
    around = MaxPool<kernel_shape=[2,2], dilations=[8,8]>(rimmed)  blobs = Sub(near, around)"""


def occult_view(view):
    return f"""{view}_mean = ReduceMean<axes=[1]>({view})  {view}_cells = {pool(f"{view}_mean", 4)}
        {squash(f"{view}_map", f"{view}_cells", middle=0.5, gain=6)}
        {highest(f"{view}_top", f"{view}_map")}"""


# By name: the canvas, the cell, the inputs, the outputs and the graph.
MODELS = {
    "simulator": (FINE, None, {"image": IMAGE}, {"simulated": IMAGE}, f"simulated = {blur('image', 3)}"),
    "occult": (
        FINE,
        None,
        {"cc": [3, 128, 96], "mlo": [3, 128, 96], "present": [2]},
        {"score": [1], "cc_map": MAP, "mlo_map": MAP},
        f"""{occult_view("cc")}  {occult_view("mlo")}  tops = Concat<axis=1>(cc_top, mlo_top)
        seen = Mul(tops, present)  score = ReduceMax<axes=[1]>(seen)""",
    ),
    "projector": (COARSE, None, {"image": SMALL}, {"projection": SMALL}, f"projection = {blur('image', 5)}"),
    "anomaly": (
        FINE,
        4,
        {"image": IMAGE, "projection": SMALL},
        {"score": [1], "map": MAP},
        f"""own = {pool("image", 4)}  usual = {pool("projection", 2)}  excess = Sub(own, usual)
        {squash("map", "excess", middle=0.3, gain=12)}  {highest("score", "map")}""",
    ),
    "lymph_node": (
        FINE,
        1,
        {"image": IMAGE},
        {"classes": [3, 128, 96]},
        f"""{BLOBS}  {squash("node", "blobs", middle=0.228, gain=20)}  one = Constant<value_float=1.0>()
        tissue = Sub(one, node)  none = Sub(node, node)  classes = Concat<axis=1>(tissue, none, node)""",
    ),
    "lesion": (
        FINE,
        4,
        {"image": IMAGE},
        {"score": [1], "map": MAP},
        f"""{BLOBS}  cells = {pool("blobs", 4, "Max")}
        {squash("map", "cells", middle=0.18, gain=20)}  {highest("score", "map")}""",
    ),
}


def write_tiny_bundle(folder):
    folder.mkdir(parents=True)
    entries = {}
    for name, (canvas, cell, inputs, outputs, graph) in MODELS.items():
        signature = f"({_tensors(inputs, cell)}) => ({_tensors(outputs, cell)})"
        model = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["": 17]> {name} {signature} {{{graph}}}'
        )
        (folder / f"{name}.onnx").write_bytes(content := model.SerializeToString())
        entries[name] = {
            "sha256": hashlib.sha256(content).hexdigest(),
            "canvas": canvas,
            "inputs": inputs,
            "outputs": outputs,
            "training": {"preset": "untrained", "seed": 0, "steps": 0, "minutes": 0.0, "women": {}},
            "cell": cell,
        }
    manifest = {
        "format_version": 1,
        "name": "test-only-untrained",
        "licence": "Apache-2.0",
        "preprocessing": "breast-frame-1",
        "models": entries,
        "stages": {
            stage: {"calibration": None, "validation": None}
            for stage in ("occult", "anomaly", "lymph_node", "lesion")
        },
        "calibrated_on": {},
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2))


def _tensors(shapes, cell):
    """A model with a cell takes any part of its canvas."""
    declared = []
    for name, shape in shapes.items():
        sizes = [shape[0], f"{name}_rows", f"{name}_columns"] if cell and len(shape) == 3 else shape
        declared.append(f"float[batch,{','.join(map(str, sizes))}] {name}")
    return ", ".join(declared)
