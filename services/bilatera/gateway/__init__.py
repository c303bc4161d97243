"""The gRPC door to the job store, and its client."""
