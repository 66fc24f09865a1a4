"""Finds the expression at which each script first computes something that the other does not."""
