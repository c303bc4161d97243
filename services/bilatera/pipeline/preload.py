"""Loads ahead of the first study the code that takes longest to load."""

import importlib

from bilatera.runtime.imports import hidden


def preload() -> None:
    # numba imports this only to see whether it can, and that takes as long as the rest of its start.
    with hidden("scipy.linalg.cython_blas"):
        for module in ("pipeline.screen", "imaging.resampling", "imaging.rcdt", "dicom.lossless"):
            importlib.import_module(f"bilatera.{module}")
