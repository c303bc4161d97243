"""The benchmarks' input: the phantom with detector noise, as JPEG lossless."""

import subprocess

import cv2
import numpy as np
import pydicom
from pydicom.uid import generate_uid

from bilatera.dicom.phantom import write_study
from tests.support import changed, phantom, program, with_pixels

FULL, SMALL = (4096, 3328), (640, 520)
_FIELD_MM = 287


def compressed_study(folder, shape, *, zoom=1.0):
    """The four datasets, also written to the folder. At zoom 1, the MLO breast is 25 cm tall."""
    for name, dataset in phantom().items():
        pixels = cv2.resize(dataset.pixel_array.astype(np.float32), shape[::-1])
        pixels += np.random.default_rng(0).normal(0, 25, shape) * (pixels > 100)
        spacing = [f"{zoom * _FIELD_MM / shape[0]:.3f}"] * 2
        changed(with_pixels(dataset, pixels.clip(0, 4095)), ImagerPixelSpacing=spacing)
        write_study({name: dataset}, folder)
        subprocess.run([program("dcmcjpeg"), *[folder / f"{name}.dcm"] * 2], check=True)
    return {path.stem: pydicom.dcmread(path) for path in sorted(folder.iterdir())}


def write_copies(studies, folder, count):
    """Of these studies in turn, each with UIDs of its own."""
    for number in range(count):
        study, uid = studies[number % len(studies)], generate_uid()
        for dataset in study.values():
            changed(dataset, StudyInstanceUID=uid, SOPInstanceUID=generate_uid())
        write_study(study, folder / f"{number:04}")
    return folder
