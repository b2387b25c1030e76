"""What the Python client adds to a call, beside gRPC sending the same request as ready bytes."""

from functools import partial
from itertools import repeat

from google.protobuf import json_format

import toolcrib
from tests.benchmarks.speed import workload
from tests.benchmarks.speed.policies import policy_of
from tests.benchmarks.speed.report import Row, ms
from tests.benchmarks.speed.timing import Side, interleaved
from toolcrib.v1 import tools_pb2 as pb


def measure(run):
    toolsets = workload.livemcp()
    with (
        run.serve(model=False) as service,
        toolcrib.Client(service.address, token=service.tokens.client, tls=False) as client,
    ):
        known = workload.prepared(service, toolsets, policy_of(100, toolsets))
        # One id throughout, so that both sides are in the same rollouts and get the same replies.
        new_session = partial(client.session, api="anthropic", tools=toolsets, id="library")
        session = new_session()
        first = session.resolve().reply
        name = workload.deferred_names(first)[0]
        message = json_format.Parse(session.dump(), pb.Session())
        message.toolsets.extend(known)

        def row(what, call, is_right, method, request, is_right_raw=None):
            sides = [
                Side(service.process, lambda _: call(), repeat(None), lambda _, r: is_right(r)),
                _raw_side(service, method, request, is_right_raw or is_right),
            ]
            ours, raw = interleaved(sides, rounds=run.count(10, quick=2), calls=50)
            own_cost = f"{1000 * (ours.median - raw.median):+.2f} ms"
            return Row(
                f"The client library: {what}",
                f"{ms(ours.median)} ({own_cost})",
                f"gRPC alone {ms(raw.median)}",
                f"{ours.median / raw.median:.2f} ×",
            )

        yield row(
            "`resolve`, unchanged",
            session.resolve,
            lambda turn: turn.reply is first and not turn.stale,
            "ResolveTools",
            pb.ResolveToolsRequest(session=message, if_none_match=first.etag),
            lambda reply: reply.not_modified,
        )
        yield row(
            "`check`",
            partial(session.check, name),
            lambda reply: reply.tool.name == name,
            "CheckToolCall",
            pb.CheckToolCallRequest(session=message, name=name),
        )
        yield row(
            "a new session and its `resolve`",
            lambda: new_session().resolve().reply,
            lambda reply: reply.etag == first.etag and len(reply.tools) == len(first.tools),
            "ResolveTools",
            pb.ResolveToolsRequest(session=message),
        )
        yield row(
            "`search`, with `select:`",
            partial(session.search, f"select:{name}"),
            lambda reply: [match.name for match in reply.matches] == [name],
            "ToolSearch",
            pb.ToolSearchRequest(session=message, query=f"select:{name}"),
        )


def _raw_side(service, method, request, is_right):
    call = service.channel.unary_unary(
        f"/toolcrib.v1.ToolService/{method}",
        response_deserializer=getattr(pb, f"{method}Response").FromString,
        _registered_method=True,
    )
    requests = repeat(request.SerializeToString())
    return Side(
        service.process, partial(call, **service.as_client), requests, lambda _, r: is_right(r)
    )
