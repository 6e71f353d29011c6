"""Creating queries, searching an archive, and working with the hits."""
