"""Writes a result as JSON, CSV, HTML, maps and DICOM. It imports no stage."""
