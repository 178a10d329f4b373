import pytest

from model_arms.store import Store

pytest.register_assert_rewrite("tests.support.backend_contract", "tests.support.engine_checks")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


@pytest.fixture(scope="session")
def tiny_model_directory(tmp_path_factory):
    """Returns the directory of a tiny random model of an architecture. Tests must not change its files."""
    from tests.support.tiny_models import save_model

    root = tmp_path_factory.mktemp("tiny")

    def get_directory(architecture="llama"):
        if not (root / architecture).exists():
            save_model(root / architecture, architecture)
        return root / architecture

    return get_directory
