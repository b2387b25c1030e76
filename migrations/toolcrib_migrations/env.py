"""Alembic's entry point. The service passes a connection on which it holds the lock."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
