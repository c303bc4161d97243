"""Arrays in, arrays out: the breast mask and frame, the RCDT and the phantom."""
