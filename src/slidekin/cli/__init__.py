"""The command line: parse the arguments, call the Python API and format the result."""
