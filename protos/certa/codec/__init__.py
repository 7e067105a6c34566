"""Converts between certa_model objects and protobuf messages, for the server and the client.

Encoders return the keyword arguments of a message, nested as dicts, so that protobuf builds a whole
request or reply in one call. `arrow` and `plain_rows` are the only modules that import PyArrow when
they load.
"""
