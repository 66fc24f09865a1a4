"""Stored baselines: bands, golden rollouts and accepted differences."""
