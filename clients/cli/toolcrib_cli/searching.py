"""A search as a warm service would answer it: once the session's tools are embedded."""

import time

from toolcrib.v1.tools_pb2 import ToolSearchRequest, ToolSearchResponse
from toolcrib_cli.connection import Service
from toolcrib_cli.terminal import progress

# Each poll is a row in the decision log, so they thin out as the wait grows.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 3.0
# After this long with no headway, the reply stands, with its warning that words alone ranked it.
_PATIENCE_SECONDS = 120


def search_when_embedded(service: Service, request: ToolSearchRequest) -> ToolSearchResponse:
    reply: ToolSearchResponse = service.tools.ToolSearch(request)
    total = fewest = reply.tools_awaiting_embedding
    if not total:
        return reply
    with progress("Embedding the tools", total) as report:
        moved, pause = time.monotonic(), _FIRST_PAUSE
        while reply.tools_awaiting_embedding and time.monotonic() - moved < _PATIENCE_SECONDS:
            time.sleep(pause)
            pause = min(pause * 1.3, _LONGEST_PAUSE)
            reply = service.tools.ToolSearch(request)
            if reply.tools_awaiting_embedding < fewest:
                fewest, moved = reply.tools_awaiting_embedding, time.monotonic()
                report(total - fewest)
    return reply
