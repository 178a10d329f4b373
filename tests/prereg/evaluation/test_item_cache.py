"""Parsing an item file once for all the calls of an evidence function."""

from prereg.evaluation.item_cache import ItemCache


def test_returns_independent_copies_and_detects_rewritten_file(tmp_path):
    path, cache = tmp_path / "items.jsonl", ItemCache()
    path.write_text('{"options": [1, 2]}\n')
    for _ in range(3):
        (item,) = cache.read_items(path, "id", None)
        assert item["options"] == [1, 2]
        item["options"].reverse()
    path.write_text('{"options": [3, 4]}\n')
    assert cache.read_items(path, "id", None)[0]["options"] == [3, 4]
