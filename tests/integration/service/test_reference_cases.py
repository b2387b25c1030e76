"""What Claude Code 2.1.304 loaded and deferred, over gRPC."""

import json

import pytest
from google.protobuf.json_format import ParseDict

from tests.support.calls import resolve, states
from tests.support.needs import ROOT
from toolcrib.v1 import tools_pb2 as pb

CASES = json.loads((ROOT / "tests/cases/reference.json").read_bytes())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_matches_the_reference(crib, case):
    reply = resolve(crib, ParseDict(case["session"], pb.Session()))

    for state in ("loaded", "deferred"):
        assert [name for name, s in states(reply).items() if s == state.upper()] == case[state]
    assert all(tool.rule and tool.detail for tool in reply.tools)
