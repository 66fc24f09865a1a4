"""Lockstep over a whole run. a and b run at the same time, and a sends its values to b through a pipe."""
