"""Plain breadth-first searches in Python, as someone with a DSL of their own would write them.

They count the fits and remove repeated states. They copy no value and check none, which ours must do.
"""

from substrates import NotApplicable


def _expand_layer(functions, layer):
    next_layer = {}
    for states, paths in layer.values():
        for function in functions:
            try:
                results = [function(state) for state in states]
            except NotApplicable:
                continue
            next_layer.setdefault(repr(results), [results, 0])[1] += paths
    return next_layer


def _build_layer(functions, examples, depth):
    layer = {"": [[input_value for input_value, _ in examples], 1]}
    for _ in range(depth):
        layer = _expand_layer(functions, layer)
    return layer


def count_exhaustively(functions, examples, depth):
    """A state is the values of all the examples."""
    return _build_layer(functions, examples, depth).get(
        repr([expected for _, expected in examples]), [None, 0]
    )[1]


def count_with_early_exit(functions, examples, depth):
    """The same, but the last layer is not stored, and a last step stops at the first wrong output."""
    count = 0
    for states, paths in _build_layer(functions, examples, depth - 1).values():
        for function in functions:
            try:
                for state, (_, expected) in zip(states, examples, strict=True):
                    if function(state) != expected:
                        break
                else:
                    count += paths
            except NotApplicable:
                continue
    return count
