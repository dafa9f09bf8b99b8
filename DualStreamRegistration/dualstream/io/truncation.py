"""Detects image files that hold less than their header states. ITK fills the remainder with zeros or garbage."""

import gzip
import math
import os
import re
import zlib
from pathlib import Path

_MAX_HEADER_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 16
_METAIMAGE_ELEMENT_BYTES = {b"CHAR": 1, b"SHORT": 2, b"DOUBLE": 8, b"LONG_LONG": 8}
_DATA_FILE_FIELD = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.*\S).*\n?", re.MULTILINE)


def has_byte_count(path: Path, byte_count: int) -> bool:
    """Whether the file holds at least ``byte_count`` bytes, after decompression if it is a ``.gz`` file."""
    if path.suffix.lower() != ".gz":
        return path.stat().st_size >= byte_count
    # Gzip ends with the length of its content, which saves decompressing an intact file twice.
    if _read_gzip_length(path) == byte_count % 2**32:
        return True
    try:
        with gzip.open(path) as file:
            return file.seek(0, os.SEEK_END) >= byte_count
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False


def is_nrrd_complete(path: Path, byte_count: int, is_compressed: bool) -> bool:
    """Whether a NRRD file that was just written has ``byte_count`` bytes of voxels. ITK checks this only on reading."""
    with open(path, "rb") as file:
        if b"\n" not in file:
            return False
        offset = file.tell()
    if is_compressed:
        return _read_gzip_length(path) == byte_count % 2**32
    return path.stat().st_size - offset == byte_count


def is_metaimage_complete(path: Path) -> bool:
    if (last_field := find_data_file_field(path)) is None:
        return False
    fields = dict(re.findall(rb"^(\w+) *= *(.*?)\s*$", last_field.string[: last_field.end()], re.MULTILINE))
    if last_field[1].upper() == b"LOCAL":
        files, offset = [path], last_field.end()
    else:
        files, offset = list_detached_files(path), 0
    if not all(file.is_file() for file in files):
        return False
    if fields.get(b"CompressedData", b"").lower() == b"true":
        return all(_is_zlib_stream_complete(file, offset) for file in files)
    try:
        count = math.prod(map(int, fields[b"DimSize"].split())) * int(fields.get(b"ElementNumberOfChannels", 1))
        size = next((size for name, size in _METAIMAGE_ELEMENT_BYTES.items() if name in fields[b"ElementType"]), 4)
    except (KeyError, ValueError):
        return False
    return sum(file.stat().st_size for file in files) >= offset + count * size


def list_detached_files(path: Path) -> list[Path]:
    """The files that hold the voxels of a ``.mhd`` or ``.nhdr`` header."""
    if (field := find_data_file_field(path)) is None or field[1].upper() == b"LOCAL":
        return []
    name = os.fsdecode(field[1])
    if name.startswith("LIST"):
        return [path.parent / os.fsdecode(line) for line in field.string[field.end() :].splitlines() if line]
    if "%" in name:
        return sorted(path.parent.glob(re.sub(r"%\d*d", "*", name.split()[0])))
    return [path.parent / name]


def find_data_file_field(path: Path) -> re.Match[bytes] | None:
    """The header field that names the voxel file. It is the last field of a MetaImage header."""
    with open(path, "rb") as file:
        return _DATA_FILE_FIELD.search(file.read(_MAX_HEADER_BYTES))


def _is_zlib_stream_complete(path: Path, offset: int) -> bool:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    with open(path, "rb") as file:
        file.seek(offset)
        try:
            while not stream.eof and (chunk := file.read(_CHUNK_BYTES)):
                stream.decompress(chunk)
        except zlib.error:
            return False
    return stream.eof


def _read_gzip_length(path: Path) -> int:
    with open(path, "rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        return int.from_bytes(file.read(), "little")
