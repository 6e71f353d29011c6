"""Self-contained HTML pages and images."""
