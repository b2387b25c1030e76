from tests.support.calls import PROFILE, edit, hook, refused, resolve, server, session, states
from toolcrib.v1 import tools_pb2 as pb

TOOLS = server("s", "x", "y", description="Things")


def test_digests_stand_for_the_tools(crib):
    first = resolve(crib, session(PROFILE, TOOLS))
    built_in, mcp = first.toolset_digests

    again = session(pb.Toolset(profile=PROFILE.profile, digest=built_in), server("s", digest=mcp))

    assert resolve(crib, again) == first


def test_tools_that_are_sent_win_over_a_digest(crib):
    digest = resolve(crib, session(TOOLS)).toolset_digests[0]

    reply = resolve(crib, session(server("s", "z", digest=digest)))

    assert "mcp__s__z" in states(reply)
    assert reply.toolset_digests[0] != digest


def test_another_clients_digest_is_unknown(crib):
    digest = resolve(crib, session(TOOLS, client="a")).toolset_digests[0]

    with refused("UNKNOWN_TOOLSET", "session.toolsets[0].digest"):
        resolve(crib, session(server("s", digest=digest), client="b"))


def test_an_etag_outlasts_an_edit_that_changes_nothing_for_the_session(crib, admin):
    etag = resolve(crib, session(TOOLS)).etag
    edit(admin, hook("elsewhere", "hide", "mcp__other"))

    assert resolve(crib, session(TOOLS), if_none_match=etag) == pb.ResolveToolsResponse(
        not_modified=True, etag=etag, policy_revision=2, latest_revision=2
    )


def test_an_etag_changes_with_anything_that_the_reply_shows(crib, admin):
    variants = [
        session(TOOLS),
        session(TOOLS, fetched_tools=["mcp__s__x"]),
        session(TOOLS, retained_tools=["mcp__s__x"]),
        session(TOOLS, fetched_tools=["mcp__s__x"], api=pb.API_ANTHROPIC),
        session(TOOLS, fetched_tools=["mcp__s__x"], api=pb.API_OPENAI_CHAT),
        session(TOOLS, server("slow", status=pb.SERVER_STATUS_PENDING)),
    ]
    etags = {resolve(crib, variant).etag for variant in variants}
    edit(admin, hook("hot", "load", "mcp__s__x"))

    assert len(etags | {resolve(crib, variants[0]).etag}) == len(variants) + 1
