"""The service's own log. Values are escaped in both forms, so no text can forge a line."""

import logging
import sys

import structlog
from structlog.typing import Processor


def log_to_stderr(log_format: str | None) -> None:
    on_terminal = sys.stderr.isatty()
    renderers: list[Processor] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    if log_format == "text" or (log_format is None and on_terminal):
        # The default traceback shows local variables, and a token could be among them.
        renderers = [
            structlog.dev.ConsoleRenderer(
                colors=on_terminal,
                pad_event_to=16,
                repr_native_str=True,
                exception_formatter=structlog.dev.plain_traceback,
            )
        ]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def log_as_a_library() -> None:
    """Inside another program, goes through `logging`. Left alone, structlog prints to stdout."""
    if not structlog.is_configured():
        structlog.configure(
            processors=[
                structlog.processors.format_exc_info,
                structlog.processors.KeyValueRenderer(key_order=["event"]),
            ],
            logger_factory=structlog.stdlib.LoggerFactory(),
        )
