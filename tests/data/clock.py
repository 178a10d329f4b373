"""A substrate of one's own: lists of hours."""

from substrates import Function, Integers, Keep, Map, Pick, Scan, Sort, Substrate

HOURS = 12


def evens_first(xs):
    return sorted(xs, key=lambda x: x % HOURS % 2)


substrate = Substrate(
    "clock",
    Integers(lengths=(4, 7), values=(0, 11)),
    [
        Map("advance_k", "move each hour on by k", "(x + k) % 12", k=(1, 3, 6)),
        Keep("mornings", "keep the hours before 6", "x < 6", destructive=True),
        Pick("reverse", "reverse the order", "xs[::-1]"),
        Scan("elapsed", "add up the hours so far", "(total + x) % 12"),
        Sort("sort", "sort from earliest to latest"),
        Function("evens_first", "move the even hours to the front", evens_first),
    ],
)
