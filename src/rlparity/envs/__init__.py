"""Gymnasium tasks. Nothing here knows of any algorithm."""
