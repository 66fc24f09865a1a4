"""Learning curves from the logs that training runs have already written. Imports no framework."""
