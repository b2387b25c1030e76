"""The generated messages and stubs of the toolcrib.v1 API."""
