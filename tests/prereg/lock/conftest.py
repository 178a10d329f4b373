from tests.support.locks import forked_replay

__all__ = ["forked_replay"]
