"""Rerankers: methods that reorder the candidates of a search."""
