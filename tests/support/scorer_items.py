"""The item that the tests of the scorers grade against."""

from prereg.datasets.items import read_items


def make_item(**cells):
    return read_items([{"id": "q7", **cells}])[0]
