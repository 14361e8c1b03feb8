"""The limit on JSON that is read."""

# Parsing takes time and memory for each value. An encoded array, however large, is one value.
MOST_VALUES = 10_000_000


def excess(text: str | bytes | bytearray) -> str | None:
    """Each value follows a comma or an opening bracket, so they can be counted without parsing."""
    values = sum(map(text.count, ",[{")) if isinstance(text, str) else sum(map(text.count, b",[{"))
    if values > MOST_VALUES:
        return f"it has {values:,} values. The limit is {MOST_VALUES:,}."
    return None
