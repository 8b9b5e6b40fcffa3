import struct
import zlib

from ec_jax.data.images import decoding, sources
from tests import photos
from tests.data.helpers import prepare_image_task
from tests.photos import encode_image

PHOTO = photos.make_image((200, 120, 60), (64, 48))


def encode_oversized_header(image_format):
    """Returns a small file whose header declares 60,000 x 60,000 pixels."""
    content = bytearray(encode_image(PHOTO, image_format))
    if image_format == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 60_000, 60_000)
    else:
        struct.pack_into(">II", content, 16, 60_000, 60_000)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    return bytes(content)


def test_scan_images_reports_every_invalid_file_and_preserves_other_ids(tmp_path, monkeypatch):
    expected = prepare_image_task(photos.make_class_directories(tmp_path))
    invalid_files = {
        "a_empty.jpg": (b"", "empty"),
        "b_truncated.jpg": (encode_image(PHOTO)[:-200], "truncated"),
        "c_truncated.png": (encode_image(PHOTO, "PNG")[:900], "truncated"),
        "d_lfs.jpg": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        "e_html.jpg": (b"<html>404</html>", "not an image"),
        "f_too_many_pixels.jpg": (encode_oversized_header("JPEG"), "limit"),
        "g_too_many_pixels.png": (encode_oversized_header("PNG"), "limit"),
        "h_too_many_bytes.jpg": (encode_image(PHOTO) + bytes(50_000), "limit"),
    }
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 50_000)
    for name, (content, _) in invalid_files.items():
        photos.write_image(tmp_path / "green" / name, content)
    for name in ".DS_Store", "red/Thumbs.db", "red/._red_00.jpg", ".ipynb_checkpoints/1.jpg", "__MACOSX/red/1.jpg":
        photos.write_image(tmp_path / name, b"ignored")
    task = prepare_image_task(tmp_path)
    assert [path for path, _ in task.unreadable] == [str(tmp_path / "green" / name) for name in invalid_files]
    for (_, problem), (_, reason) in zip(task.unreadable, invalid_files.values(), strict=True):
        assert reason in problem
    assert "a_empty.jpg" in task.warnings[0]
    assert task.train.ids.tolist() == expected.train.ids.tolist()
    assert task.digest == expected.digest


def test_scan_images_uses_the_cache_until_a_file_changes(tmp_path, monkeypatch):
    digest = prepare_image_task(photos.make_class_directories(tmp_path)).digest
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "measure_image", None)
        assert prepare_image_task(tmp_path).digest == digest
    photos.write_image(tmp_path / "blue/blue_00.jpg", encode_image(PHOTO))
    assert prepare_image_task(tmp_path).digest != digest
