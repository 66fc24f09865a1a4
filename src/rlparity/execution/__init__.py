"""Running jobs in worker processes, and keeping their records."""
