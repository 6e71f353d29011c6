"""Ingest: from image files to committed segments.

``add_images`` runs four stages, the last three of which overlap:

1. ``plan_ingest`` pairs files with stored sources, and creates a ``Job`` for each scene to encode.
2. ``TileReader`` selects and reads the tiles of each job in the processes of a ``ReaderPool``.
3. ``encode_batches`` computes their features.
4. ``write_sources`` passes them to a ``SegmentWriter``, which commits every few seconds.
"""
