"""An algorithm as JSON data: the cache key, the pickle and the saved file.

Expressions are rows of one table, `nodes`, operands first; everything else names them by row.
Rows are numbered in the order of first use, so equal algorithms give equal data in any process.
A float constant is the 16 hex digits of its binary64 bits, and an integer one is a decimal string,
since JSON numbers hold neither exactly. An array is base64 of its little-endian, row-major bytes.

Every field is spelled out in `writing` and in `reading`, so that renaming part of the IR cannot
change the format.
"""

from vecdsl.lang.serialize.reading import decode
from vecdsl.lang.serialize.writing import VERSION, Json, encode, fingerprint

__all__ = ["VERSION", "Json", "decode", "encode", "fingerprint"]
