"""The DICOM bridge: a client of the gateway, which never calls it."""
