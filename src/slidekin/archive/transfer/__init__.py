"""Import and export of other toolkits' feature files."""
