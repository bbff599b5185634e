"Finding and decoding image files as users have them."

import io
import struct
import unicodedata
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageColor
from PIL.PngImagePlugin import PngInfo

from fred_nb import Fred
from fred_nb.art.images import UnreadableImageError, find_images, open_image, register_formats

ROWS, COLUMNS = np.mgrid[:48, :64]
COLOR_IMAGE = Image.fromarray(np.dstack([ROWS * 5, COLUMNS * 4, 200 - ROWS * 2]).astype(np.uint8))
GRAY_IMAGE = COLOR_IMAGE.convert("L")
WHITE = (255, 255, 255)


def save_to_bytes(image, file_format, **options):
    "Return the contents of `image` saved as a file of `file_format`."
    register_formats()
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def compute_mean_error(actual, expected):
    "Return the mean absolute difference in 8-bit levels, after checking the mode and the size of `actual`."
    assert (actual.mode, actual.size) == ("RGB", expected.size)
    return np.abs(np.asarray(actual, float) - np.asarray(expected.convert("RGB"), float)).mean()


@pytest.mark.parametrize(
    "mode, file_format",
    [("RGB", name) for name in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "BMP", "GIF", "JPEG2000")]
    + [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG"), ("RGBA", "WEBP"), ("LAB", "TIFF")],
)
def test_open_image_decodes_each_format_and_mode(mode, file_format):
    image = COLOR_IMAGE.quantize() if mode == "P" else COLOR_IMAGE.convert(mode)
    assert compute_mean_error(open_image(save_to_bytes(image, file_format)), COLOR_IMAGE) < 6


@pytest.mark.parametrize(
    "dtype, white_level, file_format",
    [("u1", 255, "PNG"), ("u2", 65535, "PNG"), (">u2", 65535, "TIFF"), ("i4", 65535, "TIFF"), ("f4", 1, "TIFF")],
)
def test_open_image_rescales_high_bit_depths(dtype, white_level, file_format):
    image = Image.fromarray((np.asarray(GRAY_IMAGE) / 255 * white_level).astype(dtype))
    assert compute_mean_error(open_image(save_to_bytes(image, file_format)), GRAY_IMAGE) < 1


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("size", [None, 24])
def test_open_image_applies_exif_orientation_once(file_format, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # displayed after a clockwise rotation by 90°
    contents = save_to_bytes(COLOR_IMAGE.transpose(Image.Transpose.ROTATE_90), file_format, exif=exif.tobytes())
    upright = open_image(contents, size)
    assert compute_mean_error(upright, COLOR_IMAGE.reduce(2 if size else 1)) < 6
    assert compute_mean_error(open_image(upright), upright) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_open_image_composites_transparency_onto_white(mode):
    options = {"transparency": 0} if mode == "P" else {}
    assert open_image(save_to_bytes(Image.new(mode, (4, 4)), "PNG", **options)).getpixel((0, 0)) == WHITE


@pytest.mark.parametrize("colors", [["white"], ["ivory"], ["black"], ["white", "black"], ["white", "grey", "black"]])
@pytest.mark.parametrize("hidden_level, size, opacity", [(0, 64, 255), (255, 64, 128), (255, 1500, 255)])
def test_open_image_keeps_strokes_of_any_color_visible_on_transparency(colors, hidden_level, size, opacity):
    image = Image.new("RGBA", (size, size), (hidden_level, hidden_level, hidden_level, 0))
    stroke_rows = [8 + 16 * index for index in range(len(colors))]
    for row, color in zip(stroke_rows, colors, strict=True):
        image.paste((*ImageColor.getrgb(color), opacity), (8, row, 56, row + 2))
    pixels = np.asarray(open_image(save_to_bytes(image, "PNG")), int)
    contrasts = np.abs(pixels[stroke_rows, 32] - pixels[0, 0]).max(axis=1)
    assert contrasts.min() > 40


def test_open_image_keeps_a_white_backdrop_if_only_the_interior_is_white():
    image = Image.new("RGBA", (64, 64))
    image.paste("black", (8, 8, 56, 56))
    image.paste("white", (10, 10, 54, 54))
    assert open_image(image).getpixel((0, 0)) == WHITE


@pytest.mark.parametrize(
    "icc_profile", [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"damaged"], ids=["srgb", "bad"]
)
def test_open_image_accepts_any_icc_profile_and_drops_it(icc_profile):
    image = open_image(save_to_bytes(COLOR_IMAGE, "PNG", icc_profile=icc_profile))
    assert compute_mean_error(image, COLOR_IMAGE) < 1
    assert image.info == {}


def test_open_image_does_not_modify_an_image_shared_by_threads():
    unloaded_image = Image.open(io.BytesIO(save_to_bytes(COLOR_IMAGE, "JPEG", comment="original")))
    with ThreadPoolExecutor(4) as pool:
        assert {image.size for image in pool.map(open_image, [unloaded_image] * 8, [12] * 8)} == {(16, 12)}
    assert (unloaded_image.size, unloaded_image.info["comment"]) == ((64, 48), b"original")


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "GIF"])
@pytest.mark.parametrize("retained_fraction", [0, 0.1, 0.8])
def test_open_image_rejects_a_truncated_file_without_naming_its_path(tmp_path, file_format, retained_fraction):
    contents = save_to_bytes(COLOR_IMAGE, file_format)
    (tmp_path / "a.jpg").write_bytes(contents[: int(retained_fraction * len(contents))])
    with pytest.raises(UnreadableImageError, match="damaged") as error:
        open_image(tmp_path / "a.jpg", 16)
    assert tmp_path.name not in str(error.value)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [17_000, 100_000])
def test_open_image_checks_the_pixel_limit_in_the_header(size):
    png = save_to_bytes(COLOR_IMAGE, "PNG")
    header = b"IHDR" + struct.pack(">II", size, size) + png[24:29]
    with pytest.raises(UnreadableImageError, match="256 megapixels"):
        open_image(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def test_open_image_rejects_postscript():
    with pytest.raises(UnreadableImageError, match="not an image"):
        open_image(save_to_bytes(COLOR_IMAGE, "EPS"))


def test_find_images_derives_ids_from_file_names_only(tmp_path):
    for name in "b/007.PNG", "a/007.jpg", unicodedata.normalize("NFD", "é.heic"), "__MACOSX/x.jpg", "Thumbs.db":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list(find_images(tmp_path)) == ["a/007", "b/007", "é"]
    assert list(find_images([tmp_path / "b/007.PNG", COLOR_IMAGE])) == ["007", "1"]
    assert list(find_images(tmp_path, ids=[3, 2, 1])) == ["3", "2", "1"]


def test_find_images_resolves_id_collisions_by_extension_or_raises(tmp_path):
    for name in "007.jpg", "007.png", "007.png.gif", "008.png":
        (tmp_path / name).touch()
    assert list(find_images(tmp_path)) == ["007.jpg", "007.png", "007.png.gif", "008"]
    with pytest.raises(ValueError, match=r"007\.jpg and .*007\.jpg"):
        find_images([tmp_path / "007.jpg"] * 2)


def test_find_images_rejects_missing_images_and_mismatched_ids(tmp_path):
    with pytest.raises(ValueError, match="no images in"):
        find_images(tmp_path)
    with pytest.raises(FileNotFoundError, match="missing"):
        find_images(tmp_path / "missing")
    with pytest.raises(ValueError, match="2 ids for 1 images"):
        find_images([COLOR_IMAGE], ids="ab")


@pytest.mark.parametrize("suffix", ["-masklabel", "-condlabel", "_mask", ".mask"])
def test_find_images_skips_training_masks(tmp_path, suffix):
    for name in "a.jpg", "b.jpg", "c.jpg", f"a{suffix}.png", f"b{suffix}.png", "gas_mask.png":
        (tmp_path / name).touch()
    assert list(find_images(tmp_path)) == ["a", "b", "c", "gas_mask"]


def test_open_image_accepts_large_compressed_metadata():
    info = PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "<history/>" * 500_000, zip=True)
    assert compute_mean_error(open_image(save_to_bytes(COLOR_IMAGE, "PNG", pnginfo=info)), COLOR_IMAGE) == 0


def test_fred_indexes_and_attributes_thin_images(tmp_path, network):
    directory = tmp_path / "works"
    directory.mkdir()
    images = [COLOR_IMAGE.resize(size) for size in [(64, 48), (900, 1), (1, 900), (2000, 8), (3, 5000), (1, 1)]]
    for index, image in enumerate(images):
        image.save(directory / f"{index}.png")
    result = Fred(encoder="resnet18").fit(directory).attribute(images)
    assert result.scores.shape == (6, 6) and np.isfinite(np.asarray(result.scores)).all()
