"""Validation and import of item images."""

import zipfile

import pytest

from goldset.errors import InvalidInputError
from goldset.importers.images import check_image
from goldset.tabular.sources import Upload
from tests.support.images import make_image


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_media_type_is_detected_from_content(format):
    assert check_image("a.html", make_image(format=format)).media_type == f"image/{format.lower()}"


@pytest.mark.parametrize(
    ("make_data", "expected_detail"),
    [
        (lambda: b'<svg xmlns="http://www.w3.org/2000/svg"/>', "PNG, JPEG"),
        (lambda: b"<html></html>", "PNG, JPEG"),
        (lambda: b"", "PNG, JPEG"),
        (lambda: make_image(format="TIFF"), "PNG, JPEG"),
        (lambda: make_image(size=(400, 400))[:200], "damaged|corrupt"),
        (lambda: make_image(0, size=(7100, 7100), mode="1"), "50 megapixels"),
        (lambda: make_image() + bytes(20_000_000), "20 MB"),
    ],
)
def test_invalid_image_is_rejected(make_data, expected_detail):
    with pytest.raises(InvalidInputError, match=expected_detail) as error:
        check_image("a.png", make_data())

    assert "a.png" in error.value.message


def test_image_is_identical_from_directory_zip_and_upload(workspace, team, tmp_path):
    (tmp_path / "写真").mkdir()
    (tmp_path / "写真" / "Red.PNG").write_bytes(make_image())
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("all/写真/Red.PNG", make_image())
        archive.writestr("__MACOSX/all/写真/._Red.PNG", b"fork")

    for id, source in enumerate([tmp_path, tmp_path / "all.zip", [Upload("red.png", make_image())]]):
        workspace.imports.add("ads", [{"id": str(id), "image": "写真\\Red.PNG"}], images=source)

    (digest,) = {workspace.items.get("ads", id).content.image for id in "012"}
    assert workspace.images.get("ads", digest).data == make_image()


@pytest.mark.sqlite
def test_image_outside_directory_is_not_read(workspace, team, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "out.png").write_bytes(make_image())
    (tmp_path / "in" / "link.png").symlink_to(tmp_path / "out.png")
    for cell in ("../out.png", str(tmp_path / "out.png"), "link.png", "https://images.invalid/out.png"):
        with pytest.raises(InvalidInputError):
            workspace.imports.add("ads", [{"id": "a", "image": cell}], images=tmp_path / "in")
    assert workspace.projects.status("ads").items == 0
