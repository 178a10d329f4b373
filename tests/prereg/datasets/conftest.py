import pytest

from prereg.datasets.items import read_items


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="items.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_items(name, directory=tmp_path, **options)

    return read_file
