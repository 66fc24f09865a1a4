"""Gymnasium environments. Nothing here knows of any algorithm."""
