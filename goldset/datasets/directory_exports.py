"""Exports that consist of several files, in a directory or a zip file."""

import hashlib
import io
import json
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
lazy from PIL import Image

from goldset.datasets.file_exports import make_canary_appender, write_parquet
from goldset.datasets.gold_set import GoldSet
from goldset.datasets.manifest import (
    CARD_FILE,
    IMAGE_DIRECTORY,
    ITEMS_FILE,
    MANIFEST_FILE,
    POLICY_FILE,
    embed_checksum,
    generate_checksum_placeholder,
    serialize_policy,
)
from goldset.datasets.records import (
    attach_images,
    encode_json_lines,
    iter_export_batches,
    list_export_fields,
    map_image_data_columns,
)
from goldset.domain.fields import FieldType
from goldset.domain.reporting import Progress
from goldset.i18n import msg
from goldset.serialization import encode_json
from goldset.tabular.arrays import to_string_scalar
from goldset.tabular.blocks import STRING_MAP_TYPE

_MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>|#!&~]")
_OMISSION_DESCRIPTIONS = {
    "disputed": "disputed",
    "begun": "begun and not finished",
    "stale": "gold under a changed clause",
    "untouched": "not yet labelled",
    "excluded": "excluded by the owner",
    "silver": "silver and not audited",
    "not_drawn": "gold, but not drawn in the sample",
}


def build_dataset_card(gold: GoldSet, splits: Mapping[str, str]) -> str:
    """Return the README, whose YAML header gives Hugging Face the data file of each split in `splits`."""
    files = [{"split": split, "path": path} for split, path in splits.items()]
    header = {"pretty_name": gold.name, "configs": [{"config_name": "default", "data_files": files}]}
    yaml = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in header.items()]
    return "\n".join(["---", *yaml, "---", "", *_iter_card_lines(gold), ""])


def _iter_card_lines(gold: GoldSet) -> Iterator[str]:
    manifest = gold.manifest
    yield f"# {_escape_markdown(gold.name)}\n"
    yield f"A {gold.kind} set of {len(gold):,} items, made with goldset. It is for evaluation: do not train on it.\n"
    if manifest.get("note"):
        yield f"{_escape_markdown(manifest['note'])}\n"
    yield f"- Canary: {gold.canary}"
    yield f"- Content hash: `{gold.hash}`"
    yield f"- Labels: {_escape_markdown(', '.join(gold.labels.names))}"
    if gold.named_fields:
        yield f"- Fields: {_escape_markdown(', '.join(f'{spec.name} ({spec.type})' for spec in gold.fields))}"
    if gold.labels.positive:
        yield f'- Labels that mean "flag it": {_escape_markdown(", ".join(gold.labels.positive))}'
    if manifest.get("inputs_only"):
        yield "- This copy holds a model's inputs, and no gold labels."
        return
    yield f"- Released: {manifest['created_at'][:10]}"
    yield from _iter_provenance_lines(manifest)
    for title, key in (("Gold label", "labels"), ("Category", "categories"), ("How it became gold", "origins")):
        yield from _iter_table_lines(
            (title, "Items"), {name: f"{n:,}" for name, n in manifest["counts"][key].items() if n}
        )
    yield from _iter_table_lines(
        ("Left out", "Items"), {_OMISSION_DESCRIPTIONS[key]: f"{n:,}" for key, n in manifest["left_out"].items() if n}
    )
    metrics = manifest["agreement"]["metrics"]
    yield from _iter_table_lines(
        ("Agreement on these items alone", "Value (95% interval)"),
        {name: _format_estimate(estimate) for name, estimate in metrics.items()},
    )


def _iter_provenance_lines(manifest: Mapping[str, Any]) -> Iterator[str]:
    sampled_share, selection = manifest["sampled_share"], manifest["selection"]
    yield f"- Checked one by one: {1 - sampled_share:.1%}. Model-made and accepted by sample: {sampled_share:.1%}."
    if selection["method"] == "mix":
        seed = f", with seed {selection['seed']}" if "seed" in selection else ""
        ranges = ", ".join(f"{name} {low} to {high}%" for name, (low, high) in selection["percents"].items())
        yield f"- Drawn from {selection['pool']:,} gold items{seed}, to this mix: {ranges}."
    for reason, count in selection["chosen"].items():
        yield f"- Picked for labelling ({_escape_markdown(reason)}): {count:,} items."
    if holdout := manifest["holdout"]:
        presence = "included in this copy" if holdout["answers"] == "included" else "omitted, and not counted below"
        yield f"- Private holdout: {holdout['items']:,} items. They are {presence}."


def _iter_table_lines(header: tuple[str, str], rows: Mapping[str, str]) -> Iterator[str]:
    if rows:
        yield f"\n| {header[0]} | {header[1]} |\n|---|---|"
        yield from (f"| {_escape_markdown(name)} | {_escape_markdown(value)} |" for name, value in rows.items())


def _format_estimate(estimate: Mapping[str, Any]) -> str:
    if estimate["value"] is None:
        return str(estimate["reason"])
    interval = "" if estimate.get("low") is None else " ({low:.3f} to {high:.3f})".format_map(estimate)
    return f"{estimate['value']:.3f}{interval}"


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown and HTML characters escaped."""
    return _MARKUP_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


class BundleWriter:
    """Writes the files of an export, and records their checksums for the manifest."""

    def __init__(self, create_file: Callable[[str], IO[bytes]]) -> None:
        self._create_file = create_file
        self._checksums: dict[str, str] = {}

    def add_file(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        digest = hashlib.sha256()
        with self._create_file(name) as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
        self._checksums[name] = digest.hexdigest()

    def write_policy_and_manifest(self, gold: GoldSet, **extra: object) -> None:
        placeholder = generate_checksum_placeholder()
        self.add_file(POLICY_FILE, [encode_json(serialize_policy(gold), indent=True)])
        manifest = {**gold.manifest, **extra, "files": self._checksums, "checksum": placeholder}
        self.add_file(MANIFEST_FILE, [embed_checksum(encode_json(manifest, indent=True), placeholder)])


@contextmanager
def open_bundle_writer(path: Path, *, zipped: bool) -> Iterator[BundleWriter]:
    def create_file(name: str) -> IO[bytes]:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        return (path / name).open("wb")

    if not zipped:
        yield BundleWriter(create_file)
        return
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        yield BundleWriter(lambda name: archive.open(name, "w", force_zip64=not name.startswith(f"{IMAGE_DIRECTORY}/")))


def write_bundle(gold: GoldSet, writer: BundleWriter, progress: Progress) -> None:
    """Write the items, images, dataset card, policy and manifest of `gold`."""
    writer.add_file(ITEMS_FILE, encode_json_lines(iter_export_batches(gold, progress), gold.canary))
    digests = gold.list_image_digests()
    for index, digest in enumerate(digests):
        progress(msg("Writing the images"), index, len(digests))
        data = gold.image(digest)
        writer.add_file(f"{IMAGE_DIRECTORY}/{digest}.{detect_image_format(data)}", [data])
    writer.add_file(CARD_FILE, [build_dataset_card(gold, {"test": ITEMS_FILE}).encode()])
    writer.write_policy_and_manifest(gold)


def detect_image_format(data: bytes) -> str:
    """Return the image format, such as `png`, for use as a file suffix or a media subtype."""
    with Image.open(io.BytesIO(data)) as image:
        return (image.format or "").lower().replace("mpo", "jpeg")


_STRING_FEATURE = {"_type": "Value", "dtype": "string"}
_FEATURES: dict[FieldType, object] = {
    FieldType.TEXT: _STRING_FEATURE,
    FieldType.IMAGE: {"_type": "Image"},
    FieldType.MESSAGES: [{"role": _STRING_FEATURE, "content": _STRING_FEATURE}],
}


def write_huggingface(gold: GoldSet, writer: BundleWriter, progress: Progress) -> None:
    """Write a directory for `datasets.load_dataset`, as Parquet because the JSON loader converts date-like text."""
    splits = {}
    for split, mask in (("test", ~gold.holdout), ("holdout", gold.holdout)):
        if mask.any():
            splits[split] = f"data/{split}.parquet"
            with tempfile.TemporaryFile() as file:
                rows = map(
                    make_canary_appender(gold.canary), _iter_huggingface_batches(gold.filter_items(mask), progress)
                )
                write_parquet(file, rows, {}, schema_metadata=_build_feature_metadata(gold))
                file.seek(0)
                writer.add_file(splits[split], iter(partial(file.read, 1 << 20), b""))
    writer.add_file(CARD_FILE, [build_dataset_card(gold, splits).encode()])
    writer.write_policy_and_manifest(gold, export="huggingface")


def _build_feature_metadata(gold: GoldSet) -> dict[str, bytes] | None:
    """Return the Parquet metadata that makes `datasets` decode a preset's `image`, or the named image fields."""
    if not gold.has_column("image"):
        return None
    features = (
        {"fields": {spec.name: _FEATURES[spec.type] for spec in list_export_fields(gold)}}
        if gold.named_fields
        else {"image": _FEATURES[FieldType.IMAGE]}
    )
    return {"huggingface": encode_json({"info": {"features": features}})}


def _iter_huggingface_batches(gold: GoldSet, progress: Progress) -> Iterator[dict[str, pa.Array]]:
    for columns in attach_images(gold, iter_export_batches(gold, progress), once=False):
        fields = dict(zip(columns["fields"].type.names, columns["fields"].flatten(), strict=True))
        for name, data_column in map_image_data_columns(gold.named_fields).items():
            if (data := columns.pop(data_column, None)) is not None:
                images = pa.StructArray.from_arrays([data, fields[name]], ["bytes", "path"], mask=pc.is_null(data))
                (fields if gold.named_fields else columns)[name] = images
        columns["fields"] = pa.StructArray.from_arrays(list(fields.values()), list(fields))
        for name in [
            name for name, values in columns.items() if values.type == STRING_MAP_TYPE
        ]:  # datasets has no map type
            keys = gold.manifest[f"{name}_columns"]
            parts = [pc.map_lookup(columns[name], to_string_scalar(key), "first") for key in keys]
            columns[name] = pa.StructArray.from_arrays(parts, keys)
        yield columns
