import hashlib
import re

from hypothesis import given
from hypothesis import strategies as st

from toolcrib_server.catalog import names

LEGAL = re.compile(r"[A-Za-z0-9_-]{1,64}")


def final_names(*sources):
    wishes = {source: names.callable_name(*source) for source in sources}
    return wishes | names.settle_collisions(wishes.items())


def test_an_ordinary_name_is_only_cleaned():
    assert names.callable_name("files.v2", "dir list") == "mcp__files_v2__dir_list"
    assert names.callable_name("", "Read") == "Read"


def test_a_long_name_loses_the_servers_part_first():
    server, tool = "s" * 60, "search_all_pages"
    digest = hashlib.sha256(f"60:{server}:{tool}".encode()).hexdigest()[:8]

    assert names.callable_name(server, tool) == f"mcp__{'s' * 32}__{tool}_{digest}"


def test_every_mcp_tool_in_a_collision_gets_a_suffix():
    final = final_names(("s", "a.b"), ("s", "a_b"), ("s", "c"))

    assert re.fullmatch(r"mcp__s__a_b_[0-9a-f]{8}", final["s", "a.b"])
    assert re.fullmatch(r"mcp__s__a_b_[0-9a-f]{8}", final["s", "a_b"])
    assert final["s", "c"] == "mcp__s__c"


def test_a_built_in_tool_keeps_its_own_name_in_a_collision():
    final = final_names(("", "a.b"), ("", "a_b"))

    assert final["", "a_b"] == "a_b"
    assert final["", "a.b"] != "a_b"


def test_a_tool_cannot_take_over_a_suffixed_name():
    suffixed = final_names(("s", "a.b"), ("s", "a_b"))["s", "a.b"]
    squatter = ("s", suffixed.removeprefix("mcp__s__"))

    final = final_names(("s", "a.b"), ("s", "a_b"), squatter)

    assert len(set(final.values())) == 3
    assert final[squatter] != suffixed


parts = st.text("a_.é", max_size=4) | st.text("a.", min_size=60, max_size=70)


@given(st.lists(st.tuples(parts, parts.filter(bool)), unique=True), st.randoms())
def test_names_are_legal_distinct_and_free_of_order(sources, random):
    final = final_names(*sources)

    assert all(LEGAL.fullmatch(name) for name in final.values())
    assert len(set(final.values())) == len(sources)
    assert final_names(*random.sample(sources, len(sources))) == final
