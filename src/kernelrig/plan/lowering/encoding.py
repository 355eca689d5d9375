"""Nested Python values as the C structs of `launch/runtime/table.h`."""

import struct
from collections import deque
from typing import TypeAlias

# A number takes 8 bytes, and a tuple is a struct. A list, a text or bytes become a `kr_list`.
Item: TypeAlias = "int | float | str | bytes | tuple[Item, ...] | list[Item]"

_INTEGER, _REAL, _LIST = struct.Struct("<q"), struct.Struct("<d"), struct.Struct("<qq")


def encode(root: Item) -> bytes:
    """`root` comes first, and the items of each list after all that was written before them."""
    data = bytearray()
    waiting: deque[tuple[int, bytes | list[Item]]] = deque()
    texts: dict[bytes, int] = {}  # where each lies, so that it is written once

    def write(item: Item) -> None:
        if isinstance(item, int):
            data.extend(_INTEGER.pack(item))
        elif isinstance(item, tuple):
            for field in item:
                write(field)
        elif isinstance(item, float):
            data.extend(_REAL.pack(item))
        else:
            if item != []:
                waiting.append((len(data), item.encode() if isinstance(item, str) else item))
            data.extend(bytes(_LIST.size))

    write(root)
    while waiting:
        place, items = waiting.popleft()
        start = len(data)
        if isinstance(items, list):
            write(tuple(items))
        elif (start := texts.setdefault(items, start)) == len(data):
            data.extend(items + bytes(8 - len(items) % 8))
        _LIST.pack_into(data, place, len(items), start - place)
    return bytes(data)
