from tests.unit.search.kit import inventory_of, server
from toolcrib_server.search.backlog import Backlog

A, B, C = inventory_of(*(server(name, run="Runs") for name in "abc")).toolsets


def test_the_smallest_session_goes_first():
    backlog = Backlog(1 << 20)
    backlog.offer(A, 10_000)
    backlog.offer(B, 10_000)
    assert backlog.first() is A
    backlog.offer(B, 5)
    assert backlog.first() is B


def test_a_full_backlog_takes_no_more_until_there_is_room():
    backlog = Backlog(A.size + 1)
    for toolset, session_tools in (A, 3), (B, 2), (C, 1):
        backlog.offer(toolset, session_tools)
    assert backlog.first() is B
    backlog.remove(B)
    backlog.offer(C, 1)
    assert backlog.first() is C


def test_closing_ends_the_wait():
    backlog = Backlog(1)
    backlog.close()
    assert backlog.first() is None
