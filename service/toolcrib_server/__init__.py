"""The toolcrib service. Only `toolcrib_server.testing` is public."""
