"""`string`: operations on lower-case words."""

from substrates.domains import Letters
from substrates.lists import DEDUP, DROP, REVERSE, ROTATE, TAKE
from substrates.shapes import Distinct, Keep, Map, Pick, Sort
from substrates.substrate import Substrate

string = Substrate(
    "string",
    Letters(lengths=(4, 8)),
    [
        REVERSE,
        Sort("sort_chars", "sort the letters alphabetically"),
        DEDUP,
        Keep("remove_vowels", "remove a, e, i, o and u", "x not in 'aeiou'", destructive=True),
        Pick("double", "write each letter twice", "[x for x in xs for _ in range(2)]"),
        Distinct("dedup_all", "keep the first occurrence of each letter", destructive=True),
        Pick(
            "swap_pairs",
            "swap the letters of each pair; an odd last letter stays",
            "[xs[min(i ^ 1, len(xs) - 1)] for i in range(len(xs))]",
        ),
        Map(
            "shift_k",
            "move each letter k places on in the alphabet, wrapping after z",
            "chr((ord(x) - 97 + k) % 26 + 97)",
            k=(1, 2, 3, 13),
        ),
        TAKE,
        DROP,
        ROTATE,
        Pick("repeat_k", "write the whole string k times", "xs * k", k=(2, 3)),
        Pick("keep_every_k", "keep every k-th letter, from the first", "xs[::k]", k=(2, 3), destructive=True),
    ],
)
