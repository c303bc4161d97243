"""Reads one DICOM file at a time: its header and its pixels."""
