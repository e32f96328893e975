"""Reads exports as text, to search them for values."""

import zipfile

import pyarrow.parquet


def read_export_text(path):
    if path.is_dir():
        return "".join(read_export_text(child) for child in sorted(path.rglob("*.*")))
    if path.suffix == ".parquet":
        file = pyarrow.parquet.ParquetFile(path)
        return str((file.read().to_pylist(), file.metadata.metadata.get(b"goldset")))
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return "".join(archive.read(name).decode() for name in archive.namelist())
    return path.read_text(encoding="utf-8")
