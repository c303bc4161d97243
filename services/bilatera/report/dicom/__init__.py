"""A result as DICOM objects, for the study that it was made from."""
