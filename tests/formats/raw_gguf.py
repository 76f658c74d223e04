"""GGUF files built byte by byte, so that they can be wrong in any way."""

import struct


def string(text):
    data = text if isinstance(text, bytes) else text.encode()
    return struct.pack("<Q", len(data)) + data


def key(name, type_id, payload):
    return string(name) + struct.pack("<I", type_id) + payload


def uint32(name, value):
    return key(name, 4, struct.pack("<I", value))


def tensor(name="w", dimensions=(8, 2), type_id=0, offset=0):
    rank = len(dimensions)
    return string(name) + struct.pack(f"<I{rank}QIQ", rank, *dimensions, type_id, offset)


def raw_gguf(keys=(), tensors=(), data=bytes(256), version=3, alignment=32):
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys)) + b"".join([*keys, *tensors])
    return header + bytes(-len(header) % alignment) + data
