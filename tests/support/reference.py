"""The protocol's operations written out plainly, and enumeration. It shares no code with the product."""

from itertools import product


def accumulate_values(xs, reducer):
    output = []
    for x in xs:
        output.append(reducer(output[-1], x) if output else x)
    return output


def swap_pairs(xs):
    output = list(xs)
    for i in range(0, len(xs) - 1, 2):
        output[i], output[i + 1] = output[i + 1], output[i]
    return output


def list_first_occurrences(xs, k):
    return [x for i, x in enumerate(xs) if x not in xs[:i]]


SEQUENCES = {
    "reverse": lambda xs, k: list(reversed(xs)),
    "sort_asc": lambda xs, k: sorted(xs),
    "sort_chars": lambda xs, k: sorted(xs),
    "sort_desc": lambda xs, k: sorted(xs)[::-1],
    "unique_stable": list_first_occurrences,
    "dedup_all": list_first_occurrences,
    "dedup_adjacent": lambda xs, k: [x for i, x in enumerate(xs) if i == 0 or x != xs[i - 1]],
    "abs_all": lambda xs, k: [max(x, -x) for x in xs],
    "square": lambda xs, k: [x**2 for x in xs],
    "negate": lambda xs, k: [0 - x for x in xs],
    "running_sum": lambda xs, k: accumulate_values(xs, int.__add__),
    "running_max": lambda xs, k: accumulate_values(xs, max),
    "adjacent_diff": lambda xs, k: [xs[i] - xs[i - 1] for i in range(1, len(xs))],
    "add_k": lambda xs, k: [k + x for x in xs],
    "mul_k": lambda xs, k: [k * x for x in xs],
    "mod_k": lambda xs, k: [x - k * (x // k) for x in xs],
    "take_k": lambda xs, k: [x for i, x in enumerate(xs) if i < k],
    "drop_k": lambda xs, k: [x for i, x in enumerate(xs) if i >= k],
    "rotate_k": lambda xs, k: [xs[(i + k) % len(xs)] for i in range(len(xs))],
    "filter_even": lambda xs, k: [x for x in xs if not x & 1],
    "filter_odd": lambda xs, k: [x for x in xs if x & 1],
    "keep_positive": lambda xs, k: [x for x in xs if x >= 1],
    "filter_gt_k": lambda xs, k: [x for x in xs if k < x],
    "filter_lt_k": lambda xs, k: [x for x in xs if k > x],
    "chunk_sum_k": lambda xs, k: [sum(xs[i : i + k]) for i in range(0, len(xs), k)],
    "remove_vowels": lambda xs, k: [x for x in xs if x not in {"a", "e", "i", "o", "u"}],
    "double": lambda xs, k: [xs[i // 2] for i in range(2 * len(xs))],
    "swap_pairs": lambda xs, k: swap_pairs(xs),
    "shift_k": lambda xs, k: [(ALPHABET * 2)[ALPHABET.index(x) + k] for x in xs],
    "repeat_k": lambda xs, k: [x for _ in range(k) for x in xs],
    "keep_every_k": lambda xs, k: [x for i, x in enumerate(xs) if i % k == 0],
}
ALPHABET = "abcdefghijklmnopqrstuvwxyz"
REGISTERS = {
    "a_plus_b": lambda a, b, c, k: [a + b, b, c],
    "b_plus_c": lambda a, b, c, k: [a, b + c, c],
    "c_plus_a": lambda a, b, c, k: [a, b, a + c],
    "neg_a": lambda a, b, c, k: [-a, b, c],
    "double_a": lambda a, b, c, k: [a + a, b, c],
    "swap_ab": lambda a, b, c, k: [b, a, c],
    "swap_bc": lambda a, b, c, k: [a, c, b],
    "rotate": lambda a, b, c, k: [c, a, b],
    "abs_all": lambda a, b, c, k: [abs(a), abs(b), abs(c)],
    "inc_a": lambda a, b, c, k: [a + k, b, c],
    "mod_a": lambda a, b, c, k: [a % k, b, c],
    "mul_a": lambda a, b, c, k: [a * k, b, c],
}


def step(substrate_name, operation, value):
    name, _, parameter = operation.rstrip(")").partition("(")
    k = int(parameter) if parameter else None
    result = REGISTERS[name](*value, k) if substrate_name == "register" else SEQUENCES[name](list(value), k)
    if substrate_name == "string":
        return "".join(result) if len(result) <= 40 else None
    return result if len(result) <= 64 and all(abs(x) < 10**7 for x in result) else None


def run(apply, pipeline, value):
    for operation in pipeline:
        if value is not None:
            value = apply(operation, value)
    return value


def enumerate_fits(apply, operations, examples, depth):
    return [
        pipeline
        for pipeline in product(operations, repeat=depth)
        if all(run(apply, pipeline, input_value) == expected for input_value, expected in examples)
    ]
