"""JSON encoding, stored documents and JSON Schemas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import numpy as np
import pytest

from goldset.domain.enums import TaskKind
from goldset.i18n import msg, override_locale, translate
from goldset.serialization import (
    DocumentError,
    JsonDecodeError,
    JsonEncodeError,
    SchemaBuilder,
    decode_json,
    decode_outcome,
    deserialize,
    encode_json,
    encode_json_line,
    encode_outcome,
    json_key,
    json_output,
    serialize,
    to_jsonable,
)
from goldset.stats.estimate import NO_ITEMS, Estimate, Statistic
from goldset.tabular.cells import format_cell


def make_nested_list(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


# The expected bytes are those that goldset 0.1.0 writes. Content hashes and checksums depend on them.
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([1e15, 1e16, -1.5e300, 1e-5, 1e-7, -0.0], "[1000000000000000.0,1e+16,-1.5e+300,0.00001,1e-7,-0.0]"),
        ([float("nan"), float("inf")], "[null,null]"),
        ([2**64 - 1, -(2**63)], "[18446744073709551615,-9223372036854775808]"),
        ({"b": 1, "a": (True, None)}, '{"b":1,"a":[true,null]}'),
        ({1: 0, None: 0, False: 0, TaskKind.REVIEW: 0}, '{"1":0,"null":0,"false":0,"review":0}'),
        ('日本\u2028\x7f\x1f\n"1e16', '"日本\u2028\x7f\\u001f\\n\\"1e16"'),
        ([datetime(2026, 1, 2, tzinfo=UTC), date(2026, 1, 2)], '["2026-01-02T00:00:00+00:00","2026-01-02"]'),
        (np.array([0.7, 1e-6, 1e-7, 1e13, 2], np.float32), "[0.7,0.000001,1e-7,1e+13,2.0]"),
        ([np.int8(3), np.float64(1e16), np.bool_(True), np.str_("a")], '[3,1e+16,true,"a"]'),
        ([msg("{name}", name="a"), TaskKind.REVIEW], '["a","review"]'),
    ],
)
def test_encode_json_matches_released_bytes(value, expected):
    assert encode_json(value) == expected.encode()


def test_encode_json_indents_like_released_manifests():
    assert encode_json({"a": [], "b": [1e16]}, indent=True) == b'{\n  "a": [],\n  "b": [\n    1e+16\n  ]\n}\n'


@pytest.mark.parametrize(
    ("value", "expected"),
    [([b"a", 1e-7], '["a",1e-7]'), ([2**64, 1e-7], "[18446744073709551616,1e-07]"), ({1: 1e-7}, '{"1":1e-07}')],
)
def test_nested_cell_text_matches_released_text(value, expected):
    assert format_cell(value) == expected


@pytest.mark.parametrize("value", ["\ud800", {"\ud800": 1}, object(), b"a", make_nested_list(256)])
def test_encode_json_rejects_unrepresentable_value(value):
    with pytest.raises(JsonEncodeError):
        encode_json(value)


def test_encode_json_line_escapes_unicode_line_breaks():
    assert encode_json_line(["a\u2028\u2029\x85日"]) == '["a\\u2028\\u2029\\u0085日"]\n'.encode()


@pytest.mark.parametrize(
    "data",
    ["NaN", "Infinity", "1e999", '"\\ud800"', '"\ud800"', b'"\xff"', "", "[" * 1025 + "]" * 1025, "[" * 500_000],
    ids=lambda data: ascii(data[:12]),
)
def test_decode_json_rejects_invalid_document(data):
    with pytest.raises(JsonDecodeError):
        decode_json(data)


def test_decode_json_keeps_large_integers_exact():
    assert decode_json(f"[{10**30 + 1}]") == [10**30 + 1]


@dataclass(frozen=True)
class Result:
    reason: str = field(metadata=json_key("why"))
    metrics: Mapping[str, Statistic] = field(default_factory=dict)
    kind: TaskKind | None = None
    children: Sequence[Result] = ()

    @property
    @json_output("leaf")
    def is_leaf(self) -> bool:
        return not self.children


def test_serialize_writes_explicit_keys_and_no_class_name():
    assert encode_json(serialize(Result(msg("{n} items", n=2), kind=TaskKind.RATING))) == (
        b'{"format_version":1,"data":{"why":{"$message":{"text":"2 items","template":"{n} items","values":{"n":2}}},'
        b'"metrics":{},"kind":"rating","children":[]}}'
    )


def test_deserialize_rebuilds_types_and_translatable_messages():
    metrics = {
        "$message": Estimate(0.5, 0.1, 0.9, 4),
        "$$": NO_ITEMS,
        "no_interval": Estimate.from_value(1, 1, "One item."),
    }
    result = Result("parent", metrics, TaskKind.RATING, (Result(NO_ITEMS.reason),))

    rebuilt = deserialize(decode_json(encode_json(serialize(result))), Result)

    assert rebuilt == result
    assert rebuilt.kind is TaskKind.RATING
    with override_locale("ja"):
        assert translate(rebuilt.children[0].reason) == translate(NO_ITEMS.reason) != NO_ITEMS.reason


def test_deserialize_uses_defaults_and_ignores_unknown_keys():
    assert deserialize({"format_version": 1, "data": {"why": "a", "added_later": 1}}, Result) == Result("a")


@pytest.mark.parametrize(
    "document",
    [
        None,
        {"why": "a"},
        {"format_version": 2, "data": {"why": "a"}},
        {"format_version": 1, "data": {}},
        {"format_version": 1, "data": {"why": "a", "metrics": {"mcc": 1}}},
    ],
)
def test_deserialize_rejects_mismatched_document(document):
    with pytest.raises(DocumentError):
        deserialize(document, Result)


def test_outcome_keeps_nested_document_unchanged():
    document = serialize(Result(msg("{n} items", n=2)))

    assert decode_outcome(encode_outcome(document)) == document


def test_public_json_and_schema_use_explicit_keys():
    builder = SchemaBuilder()
    schema = builder.build_schema(Result)

    assert to_jsonable(Result("a")) == {"why": "a", "metrics": {}, "kind": None, "children": [], "leaf": True}
    assert schema["required"] == ["why", "metrics", "kind", "children", "leaf"]
    assert schema["properties"]["children"]["items"] == {"$ref": "#/components/schemas/Result"}
    assert builder.components == {"Result": schema}
