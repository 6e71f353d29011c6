"""Detecting foreign tissue fragments on a slide, and the slides that they came from."""

from slidekin.applications.floaters.detection import find_floaters
from slidekin.applications.floaters.fragments import Fragment, Fragments

__all__ = ["Fragment", "Fragments", "find_floaters"]
