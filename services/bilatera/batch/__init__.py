"""Many studies on one machine: the process pool and the output folder."""
