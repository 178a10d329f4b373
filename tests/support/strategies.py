from hypothesis import strategies as st

from substrates import Letters, Registers

EDGE = 10**7 - 1
small = st.integers(-9, 9)
integers = st.one_of(
    small, small, st.sampled_from([EDGE, -EDGE, EDGE - 2, 3162, -3163, 5 * 10**6, 65536, 60, -61])
)


def values(domain):
    """Mostly everyday values, with some at the bounds of length and of magnitude."""
    if isinstance(domain, Registers):
        return st.lists(integers, min_size=domain.max_length, max_size=domain.max_length)
    items = st.sampled_from(domain.alphabet) if isinstance(domain, Letters) else integers
    typical_lists = st.lists(items if isinstance(domain, Letters) else small, min_size=3, max_size=9)
    lists = (
        typical_lists
        | typical_lists
        | st.lists(items, max_size=6)
        | st.lists(items, min_size=domain.max_length - 1, max_size=domain.max_length)
    )
    return lists.map("".join) if isinstance(domain, Letters) else lists


_confusable_values = st.sampled_from(
    [0, 0.0, -0.0, False, 1, 1.0, True, "1", None, "null", "", 2, 2.5, 1e15, "é"]
)
json_values = st.recursive(
    _confusable_values,
    lambda items: st.lists(items, max_size=3) | st.dictionaries(st.sampled_from("abé"), items, max_size=2),
    max_leaves=4,
)
