"""Encoders, which map tiles to feature vectors."""
