import json

import pytest

from toolcrib_server.catalog.schemas import Unusable, repaired_schema

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def repaired(schema):
    return repaired_schema(json.dumps(schema))


def repaired_property(schema):
    return repaired({"properties": {"p": schema}})["properties"]["p"]


@pytest.mark.parametrize("text", ["", " ", "{}", "null", '{"type": ["object", "null"]}'])
def test_fills_in_what_is_missing(text):
    assert repaired_schema(text) == {"type": "object", "properties": {}}


def test_a_good_schema_keeps_its_content_and_order():
    schema = {"required": ["z"], "properties": {"z": TEXT, "a": NUMBER}, "type": "object"}

    assert json.dumps(repaired(schema)) == json.dumps(schema)


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_alternatives_require_only_what_all_of_them_do(keyword):
    by_id = {"properties": {"key": NUMBER, "id": TEXT}, "required": ["key", "id"]}
    by_name = {"properties": {"key": TEXT}, "required": ["key"]}

    assert repaired({keyword: [by_id, by_name]}) == {
        "type": "object",
        "properties": {"key": {"anyOf": [NUMBER, TEXT]}, "id": TEXT},
        "required": ["key"],
    }


def test_all_of_follows_references_and_requires_everything():
    base = {"properties": {"a": TEXT}, "required": ["a"], "allOf": [{"$ref": "#/$defs/Base"}]}
    more = {"properties": {"b": TEXT}, "required": ["b"]}

    schema = repaired({"$defs": {"Base": base}, "allOf": [{"$ref": "#/$defs/Base"}, more]})

    assert (list(schema["properties"]), schema["required"]) == (["a", "b"], ["a", "b"])
    assert "allOf" not in schema


def test_a_reference_into_a_flattened_branch_keeps_its_target():
    first = {"properties": {"ids": {"type": "array"}}}
    second = {"properties": {"more": {"$ref": "#/anyOf/0/properties/ids"}}}

    schema = repaired({"anyOf": [first, second]})

    assert schema["properties"]["more"] == {"$ref": "#/$defs/moved_0"}
    assert schema["$defs"] == {"moved_0": {"type": "array", "items": {}}}


def test_drops_enum_const_and_not_at_the_root_alone():
    schema = repaired({"enum": [{}], "const": {}, "not": {}, "properties": {"p": {"enum": [1]}}})

    assert schema == {"type": "object", "properties": {"p": {"enum": [1]}}}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"anyOf": [{"type": ["array"]}]}, {"anyOf": [{"type": ["array"], "items": {}}]}),
        ({"items": [TEXT], "additionalItems": NUMBER}, {"prefixItems": [TEXT], "items": NUMBER}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"maximum": 9, "exclusiveMaximum": False}, {"maximum": 9}),
        ({"type": "string", "required": True}, TEXT),
        (
            {"properties": {"a": "string"}, "required": [1]},
            {"properties": {"a": {}}, "required": []},
        ),
        ({"properties": [], "description": None}, {}),
        ({"$ref": "#/$defs/Nowhere", "title": "T"}, {"title": "T"}),
        ({"$ref": "#/properties"}, {"$ref": "#/properties"}),
        ({"default": {"type": "array"}}, {"default": {"type": "array"}}),
    ],
)
def test_gives_old_forms_their_new_ones(old, new):
    assert repaired_property(old) == new


def nested(levels):
    return '{"a":' * (levels - 1) + "{}" + "}" * (levels - 1)


def test_takes_a_schema_at_the_depth_limit():
    assert repaired_schema(nested(64))["type"] == "object"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{not json", "not JSON"),
        ('{"default": NaN}', "not JSON"),
        ('{"default": 1e999}', "not JSON"),
        ('{"title": "\\ud800"}', "not JSON"),
        ("[]", "not a JSON object"),
        ('{"type": "string"}', "does not describe an object"),
        (nested(65), "64 levels"),
        (nested(20_000), "64 levels"),
        (json.dumps({"title": "x" * 256 * 1024}), "256 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_tells_what_is_beyond_repair(text, cause):
    with pytest.raises(Unusable, match=cause):
        repaired_schema(text)
