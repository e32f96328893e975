"""Small files in each supported format."""

import gzip
import io
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet

from goldset.tabular.reader import Upload, read_table

ROWS = [{"id": "007", "text": "髙級な①番茶, 新発売"}, {"id": "7", "text": "NA"}]
CLEAN_CSV = 'id,text\n007,"髙級な①番茶, 新発売"\n7,NA\n'


def read_upload(data, name="items.csv", **options):
    return read_table(Upload(name, data.encode() if isinstance(data, str) else data), **options)


def make_workbook(**sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def make_parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


def make_zip(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "cp932": CLEAN_CSV.encode("cp932"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "utf-16 with no mark": CLEAN_CSV.encode("utf-16-le"),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.rstrip(),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "semicolons": "id;text\n007;髙級な①番茶, 新発売\n7;NA\n",
    "tabs": "id\ttext\n007\t髙級な①番茶, 新発売\n7\tNA\n",
    "Excel's sep line": "sep=;\nid;text\n007;髙級な①番茶, 新発売\n7;NA\n",
    "title": "春の広告,\n,\n" + CLEAN_CSV,
    "empty rows and columns": ',id,,text,\n,,,,\n,007,,"髙級な①番茶, 新発売",\n\n,7,,NA,\n,,,,\n',
    "spaces after commas": 'id, text\n007, "髙級な①番茶, 新発売"\n7, NA\n',
    "json": json.dumps(ROWS, indent=2),
    "wrapped json": json.dumps({"items": ROWS}),
    "jsonl": "".join(json.dumps(row) + "\r\n\r\n" for row in ROWS),
    "xlsx": make_workbook(
        Notes=[["Read me"]], Ads=[["Spring"], [], ["id", "text"], ["007", ROWS[0]["text"]], [7.0, "NA"]]
    ),
    "parquet": make_parquet(pa.Table.from_pylist(ROWS)),
}
