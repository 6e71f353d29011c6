"""Training of an encoder on a table of the user's images."""
