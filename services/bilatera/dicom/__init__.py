"""One DICOM file at a time: its header and its pixels; the choice of views."""
