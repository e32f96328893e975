"""Image files for tests."""

import io

from PIL import Image


def make_image(color="red", format="PNG", size=(40, 30), mode="RGB"):
    file = io.BytesIO()
    Image.new(mode, size, color).save(file, format)
    return file.getvalue()
