"""Writes one ITK transform as a compressed HDF5 file (HDF5 File Format Specification, version 2.0).

SimpleITK writes only uncompressed float64, about five times as large, and Slicer bundles no other HDF5 library. The
file uses the version 0 superblock and version 1 object headers, which need no checksums. All addresses and lengths have
eight bytes.
"""

import struct
import zlib
from pathlib import Path

import numpy as np

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SUPERBLOCK_BYTES = 96
_UNDEFINED_ADDRESS = 2**64 - 1
_GLOBAL_HEAP_BYTES = 4096
_CHUNK_NODE_BYTES = 24 + 64 * 8 + 65 * 24
"""A B-tree node is read whole: its header, 64 child addresses and 65 keys."""
_DATASPACE, _LINK_INFO, _DATATYPE, _LINK, _LAYOUT, _GROUP_INFO, _FILTERS = 1, 2, 3, 6, 8, 10, 11
"""Header message types."""
_DEFLATE, _SHUFFLE = 1, 2
_FLOAT32 = struct.pack("<4BI2H4BI", 0x11, 0x20, 31, 0, 4, 0, 32, 23, 8, 0, 23, 127)
_FLOAT64 = struct.pack("<4BI2H4BI", 0x11, 0x20, 63, 0, 8, 0, 64, 52, 11, 0, 52, 1023)
_VARIABLE_STRING = struct.pack("<4BI", 0x19, 0x01, 0, 0, 16) + struct.pack("<4BI2H", 0x10, 0, 0, 0, 1, 0, 8)


class _Builder:
    """Appends objects, children before their parents. Each method returns the new object's address."""

    def __init__(self) -> None:
        self.data = bytearray(_SUPERBLOCK_BYTES)

    def add_block(self, block: bytes) -> int:
        address = len(self.data)
        self.data += _pad_block(block)
        return address

    def add_object(self, *messages: tuple[int, bytes]) -> int:
        padded = [(kind, _pad_block(message)) for kind, message in messages]
        body = b"".join(struct.pack("<2H4x", kind, len(message)) + message for kind, message in padded)
        return self.add_block(struct.pack("<BxH2I4x", 1, len(messages), 1, len(body)) + body)

    def add_group(self, children: dict[str, int]) -> int:
        links = (
            (_LINK, struct.pack(f"<3B{len(name)}sQ", 1, 0, len(name), name.encode(), address))
            for name, address in children.items()
        )
        link_info = struct.pack("<2x2Q", _UNDEFINED_ADDRESS, _UNDEFINED_ADDRESS)
        return self.add_object((_LINK_INFO, link_info), (_GROUP_INFO, bytes(2)), *links)

    def add_dataset(self, datatype: bytes, count: int, *messages: tuple[int, bytes]) -> int:
        return self.add_object((_DATASPACE, struct.pack("<2B6xQ", 1, 1, count)), (_DATATYPE, datatype), *messages)

    def add_contiguous(self, datatype: bytes, count: int, data: bytes) -> int:
        return self.add_dataset(datatype, count, (_LAYOUT, struct.pack("<2B2Q", 3, 1, self.add_block(data), len(data))))

    def add_string(self, text: str) -> int:
        heap = struct.pack("<4sB3xQ2H4xQ", b"GCOL", 1, _GLOBAL_HEAP_BYTES, 1, 0, len(text)) + _pad_block(text.encode())
        heap += struct.pack("<8xQ", _GLOBAL_HEAP_BYTES - len(heap))
        reference = struct.pack("<IQI", len(text), self.add_block(heap.ljust(_GLOBAL_HEAP_BYTES, b"\0")), 1)
        return self.add_contiguous(_VARIABLE_STRING, 1, reference)

    def add_compressed_rows(self, rows: np.ndarray) -> int:
        """Add float32 ``rows`` ``(n, m)`` as one flat chunk. The shuffle filter groups equal bytes of the rows."""
        shuffled = rows.astype("<f4", copy=False).view(np.uint8).T
        compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
        chunk = b"".join([*(compressor.compress(plane.tobytes()) for plane in shuffled), compressor.flush()])
        node = struct.pack("<4s2BH2Q", b"TREE", 1, 0, 1, _UNDEFINED_ADDRESS, _UNDEFINED_ADDRESS)
        node += struct.pack("<2I3Q", len(chunk), 0, 0, 0, self.add_block(chunk)) + struct.pack("<8x2Q", rows.size, 0)
        layout = struct.pack("<3BQ2I", 3, 2, 2, self.add_block(node.ljust(_CHUNK_NODE_BYTES, b"\0")), rows.size, 4)
        filters = struct.pack("<2B6x4HI4x4HI4x", 1, 2, _SHUFFLE, 0, 0, 1, len(shuffled), _DEFLATE, 0, 0, 1, 1)
        return self.add_dataset(_FLOAT32, rows.size, (_FILTERS, filters), (_LAYOUT, layout))


def write_hdf5_transform(path: Path, transform_type: str, fixed_parameters: np.ndarray, parameters: np.ndarray) -> None:
    """Write an ITK transform.

    Args:
        path: The file.
        transform_type: ITK's name, such as ``AffineTransform_double_3_3``.
        fixed_parameters: A flat array, stored as float64.
        parameters: A flat array, stored as float64; or C-contiguous vectors ``(n, 3)``, stored as compressed float32.
    """
    builder = _Builder()

    def add_array(values: np.ndarray) -> int:
        if values.ndim == 2:
            return builder.add_compressed_rows(values)
        return builder.add_contiguous(_FLOAT64, len(values), values.astype("<f8").tobytes())

    members = {
        "TransformType": builder.add_string(transform_type),
        "TransformFixedParameters": add_array(fixed_parameters),
        "TransformParameters": add_array(parameters),
    }
    root = builder.add_group({"TransformGroup": builder.add_group({"0": builder.add_group(members)})})
    addresses = (0, _UNDEFINED_ADDRESS, len(builder.data), _UNDEFINED_ADDRESS, 0, root)
    builder.data[:_SUPERBLOCK_BYTES] = struct.pack("<8s5x2Bx2H4x6Q24x", _SIGNATURE, 8, 8, 4, 16, *addresses)
    path.write_bytes(builder.data)


def _pad_block(block: bytes) -> bytes:
    return block + bytes(-len(block) % 8)
