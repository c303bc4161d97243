"""What every long-running part shares: logs, settings, certificates and the process pool."""
