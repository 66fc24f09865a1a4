"""Stable-Baselines3, unedited."""
