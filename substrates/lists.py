"""`list16` and `list23`: operations on lists of integers."""

from dataclasses import replace

from substrates.domains import Integers
from substrates.shapes import Chunks, Distinct, Keep, Map, Pairs, Pick, Scan, Sort
from substrates.substrate import Substrate

REVERSE = Pick("reverse", "reverse the order", "xs[::-1]")
TAKE = Pick("take_k", "keep the first k items", "xs[:k]", k=(1, 2, 3, 4), destructive=True)
DROP = Pick("drop_k", "remove the first k items", "xs[k:]", k=(1, 2, 3), destructive=True)
ROTATE = Pick(
    "rotate_k",
    "rotate left by k places, modulo the length",
    "xs[k % len(xs):] + xs[:k % len(xs)] if xs else xs",
    k=(1, 2, 3),
)
DEDUP = Distinct("dedup_adjacent", "collapse each run of equal items to one", adjacent=True, destructive=True)

list16 = Substrate(
    "list16",
    Integers(lengths=(4, 8)),
    [
        REVERSE,
        Sort("sort_asc", "sort from smallest to largest"),
        Sort("sort_desc", "sort from largest to smallest", descending=True),
        Distinct("unique_stable", "keep the first occurrence of each value", destructive=True),
        DEDUP,
        Map("abs_all", "take the absolute value of each item", "abs(x)", destructive=True),
        Map("square", "square each item", "x * x"),
        Map("negate", "flip the sign of each item", "-x"),
        Scan("running_sum", "replace each item with the sum so far", "total + x"),
        Pairs("adjacent_diff", "take each item minus the one before it", "right - left"),
        Map("add_k", "add k to each item", "x + k", k=(-3, -2, -1, 1, 2, 3)),
        Map("mul_k", "multiply each item by k", "x * k", k=(-2, 2, 3)),
        Map("mod_k", "replace each item x with x % k", "x % k", k=(2, 3, 4), destructive=True),
        TAKE,
        DROP,
        ROTATE,
    ],
)

_LIST23_PARAMETERS = {
    "add_k": (-3, -2, -1, 1, 2, 3, 5),
    "mul_k": (-2, -1, 2, 3),
    "mod_k": (2, 3, 4, 5),
    "drop_k": (1, 2, 3, 4),
    "rotate_k": (1, 2, 3, 4),
}

list23 = Substrate(
    "list23",
    Integers(lengths=(4, 9)),
    [
        *(replace(kind, k=_LIST23_PARAMETERS.get(kind.name, kind.k)) for kind in list16.types),
        Keep("filter_even", "keep the even items", "x % 2 == 0", destructive=True),
        Keep("filter_odd", "keep the odd items", "x % 2 == 1", destructive=True),
        Keep("keep_positive", "keep the items above 0", "x > 0", destructive=True),
        Scan("running_max", "replace each item with the largest so far", "max(total, x)", destructive=True),
        Keep("filter_gt_k", "keep the items above k", "x > k", k=range(-4, 5), destructive=True),
        Keep("filter_lt_k", "keep the items below k", "x < k", k=range(-4, 5), destructive=True),
        Chunks(
            "chunk_sum_k",
            "sum each run of k items, a short last one too",
            "total + x",
            k=(1, 2, 3, 4),
            destructive=True,
        ),
    ],
)
