import io

import numpy as np
import pytest
from PIL import Image

from seerdb.core.boxes import Box
from seerdb.core.hashing import file_sha256
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.evidence.draw import BLUE, RED, draw, encoded
from seerdb.evidence.images import UnreadableImage, decode, upright_size


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def picture_of(path, data):
    path.write_bytes(data)
    return Picture(str(path), file_sha256(path), *upright_size(data))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_rotated_photo_is_made_upright(format, tmp_path):
    upright = Image.new("RGB", (80, 40))
    upright.paste("white", (0, 0, 40, 40))
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(upright.transpose(Image.Transpose.ROTATE_90), format, exif=exif)
    assert upright_size(data) == (80, 40)
    for image in (decode(data), Image.open(io.BytesIO(encoded(recipes.full(picture_of(tmp_path / "a", data)))[0]))):
        assert image.size == (80, 40) and image.getpixel((10, 20))[0] > 240 > 15 > image.getpixel((70, 20))[0]


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        (Image.new("L", (8, 8), 100), "PNG", (100, 100, 100)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGB", (8, 8), (0, 0, 255)).quantize(), "GIF", (0, 0, 255)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.fromarray(np.full((8, 8), 32896, np.uint16)), "PNG", (128, 128, 128)),
    ],
)
def test_other_pixel_formats(image, format, expected):
    assert decode(saved(image, format)).getpixel((4, 4)) == pytest.approx(expected, abs=2)


def test_cut_off_and_oversized_images_are_refused(monkeypatch):
    data = saved(Image.effect_noise((300, 300), 50), "JPEG")
    with pytest.raises(UnreadableImage, match="corrupt"):
        upright_size(data[: len(data) // 2])
    monkeypatch.setattr("seerdb.evidence.images.MAX_PIXELS", 1000)
    with pytest.raises(UnreadableImage, match="limit of 1,000 pixels"):
        upright_size(data)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_is_no_still(format):
    red, blue = (Image.new("RGB", (8, 6), colour) for colour in ("red", "blue"))
    with pytest.raises(UnreadableImage, match="animated"):
        upright_size(saved(red, format, save_all=True, append_images=[blue]))
    assert upright_size(saved(red, format, save_all=True)) == (8, 6)


@pytest.mark.parametrize(("format", "second"), [("MPO", (8, 6)), ("TIFF", (4, 3))])
def test_a_photo_may_carry_a_second_picture(format, second):
    data = saved(Image.new("RGB", (8, 6)), format, save_all=True, append_images=[Image.new("RGB", second)])
    assert upright_size(data) == (8, 6)


def test_the_marker_view_is_the_padded_union_with_both_marks(tmp_path):
    picture = picture_of(tmp_path / "a.png", saved(Image.new("RGB", (400, 300), "grey"), "PNG"))
    view = recipes.marker(picture, Box(150, 100, 190, 140), Box(210, 120, 250, 160), 0.7)
    image = draw(view)
    assert image.size == (view.width, view.height) == (240, 144)  # 100 by 60, and 70% more on each side
    left, top = 150 - 70, 100 - 42
    assert image.getpixel((150 - left, 130 - top)) == RED and image.getpixel((249 - left, 150 - top)) == BLUE
    assert image.getpixel((170 - left, 120 - top)) == (128, 128, 128)
    assert recipes.marker(picture, Box(0, 0, 50, 50), Box(300, 200, 400, 300), 0.7).width == 400


def test_noise_is_seeded(tmp_path):
    picture = picture_of(tmp_path / "a.png", saved(Image.new("RGB", (90, 90), "grey"), "PNG"))
    first, again, other = (np.asarray(draw(recipes.noise(picture, 0.1, seed)), float) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any() and first.std() == pytest.approx(25.5, rel=0.03)


@pytest.mark.parametrize(("size", "is_compressed"), [((333, 201), False), ((1100, 1000), True)])
def test_a_view_for_a_class_has_the_same_pixels_whether_it_is_compressed_or_not(size, is_compressed, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 4, (size[1], size[0], 3), np.uint8)
    picture = picture_of(tmp_path / "a", saved(Image.fromarray(pixels), "BMP"))
    data, media_type, _ = encoded(recipes.mirrored(picture), stays_here=True)
    Image.open(io.BytesIO(data)).verify()  # its checksums
    assert np.array_equal(Image.open(io.BytesIO(data)), pixels[:, ::-1]) and media_type == "image/png"
    assert (len(data) < pixels.size) == is_compressed
