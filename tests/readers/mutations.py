"""Damage to bytes, and to JSON data."""

import copy
import hashlib
import json

from vecdsl.lang.dtypes import BY_NAME
from vecdsl.lang.expr import OPERATIONS

JUNK = (
    *(None, True, -1, 0, 33, 2**31, 2**63 - 1, 2**63, 10**400, 1.5, float("nan"), float("inf")),
    *("", "é\ud800", "\0", "a/b", "9" * 5000, [], [[]], [0], [None], {}, {"": {}}),
)
_INTEGERS = (-1, 0, 1, 2, 7, 255, 2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63))
# Values that a field may well have, although no sample has them there.
_WORDS = {
    "op": (*OPERATIONS, "cast", "bitcast", "select", "attempt", "stop", "gate", "measure", "load"),
    "type": tuple(BY_NAME),
    "combiner": ("add", "mul", "max", "min", "argmax", "argmin", "set"),
    "directive": ("vectorize", "unroll", "inline", "defer", "cache_write", "compute_with", "join"),
    "value": (*map(str, _INTEGERS), "7ff8000000000000", "fff0000000000000"),
    "target": ("cpu", "cuda", "cuda-emulator"),
}


def damaged(rng, data):
    """`data` cut short, or with a bit flipped, or with some bytes lost, repeated or replaced."""
    at, count = rng.randrange(len(data)), rng.choice((1, 1, 4, 64))
    return data[:at] + rng.choice(
        (
            b"",
            bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[at + count :],
            data[at : at + count] + data[at:],
            rng.randbytes(count) + data[at + count :],
            b"[" * 100_000 + data[at:],
        )
    )


def mutated(rng, data):
    """A copy of `data` with a few changes, most of which keep its form."""
    holder = [json.loads(json.dumps(data))]
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        _mutate(rng, holder)
    return holder[0]


def resealed(rng, text):
    """An envelope whose contents are mutated, with a checksum to match."""
    file = json.loads(text)
    field = "records" if "records" in file else "kernel"
    file[field] = mutated(rng, file[field])
    compact = json.dumps(file[field], separators=(",", ":"), sort_keys=True)
    return json.dumps(file | {"sha256": hashlib.sha256(compact.encode()).hexdigest()}).encode()


def _places(data, field=""):
    """Every (container, key, the name of the nearest field) in `data`."""
    for key in data if isinstance(data, dict) else range(len(data)):
        name = key if isinstance(key, str) else field
        yield data, key, name
        if isinstance(data[key], dict | list):
            yield from _places(data[key], name)


def _mutate(rng, holder):
    places = list(_places(holder))
    # A field is drawn first, since the rows of the largest table would take nearly every turn.
    field = rng.choice(list(dict.fromkeys(name for _, _, name in places)))
    container, key, _ = rng.choice([each for each in places if each[2] == field])
    old = container[key]
    alike = [(c[k], name) for c, k, name in places if type(c[k]) is type(old)]
    match rng.randrange(8), old:
        case 0, _ if container is not holder:
            del container[key]
        case 1, _:
            container[key] = copy.deepcopy(rng.choice(JUNK))
        case 2, _:
            container[key] = copy.deepcopy(rng.choice(alike)[0])
        case _, bool():
            container[key] = not old
        case 3 | 4, int():
            container[key] = old + rng.choice((-2, -1, 1, 2))
        case 5, int():
            container[key] = rng.choice((*_INTEGERS, rng.randrange(40), rng.randrange(40)))
        case 3 | 4 | 5, str() if field in _WORDS:
            container[key] = rng.choice(_WORDS[field])
        case 3, [_, *_]:
            rng.shuffle(old)
        case 4, [_, *_]:
            old.insert(rng.randrange(len(old) + 1), copy.deepcopy(rng.choice(old)))
        case 5, [_, *_]:
            old.clear()
        case 3, dict():
            old[rng.choice(("extra", "rule", "gradients", "target"))] = None
        case _:
            others = [value for value, name in alike if name == field and value != old]
            container[key] = copy.deepcopy(rng.choice(others or JUNK))
