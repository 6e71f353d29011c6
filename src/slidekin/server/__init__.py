"""The HTTP API and the viewer. Routes parse a request, call the Python API and serialize."""
