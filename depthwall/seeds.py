"""Seeds that come from names, so that no draw depends on order or on another draw."""

import hashlib
import json
import random

_encode_json = json.JSONEncoder(sort_keys=True).encode  # `json.dumps` would make an encoder for each call


def digest(*parts: object) -> str:
    """The SHA-256 of JSON-compatible parts."""
    return hashlib.sha256(_encode_json(parts).encode()).hexdigest()


def derive_seed(*parts: object) -> int:
    return int(digest(*parts)[:16], 16) >> 1


def stream(*parts: object) -> random.Random:
    return random.Random(derive_seed(*parts))
