"""Axes to cases to points, and their ids. Nothing here knows Hydra or reads a file."""
