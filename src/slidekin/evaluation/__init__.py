"""Retrieval evaluation: labelled datasets, metrics, and the Path24 study."""
