"""`register`: a machine with three integers, [a, b, c]."""

from substrates.domains import Registers
from substrates.shapes import Assign
from substrates.substrate import Substrate

register = Substrate(
    "register",
    Registers("abc"),
    [
        Assign("a_plus_b", "add b to a", "a + b, b, c"),
        Assign("b_plus_c", "add c to b", "a, b + c, c"),
        Assign("c_plus_a", "add a to c", "a, b, c + a"),
        Assign("neg_a", "flip the sign of a", "-a, b, c"),
        Assign("double_a", "double a", "2 * a, b, c"),
        Assign("swap_ab", "swap a and b", "b, a, c"),
        Assign("swap_bc", "swap b and c", "a, c, b"),
        Assign("rotate", "turn [a, b, c] into [c, a, b]", "c, a, b"),
        Assign("abs_all", "take the absolute value of each", "abs(a), abs(b), abs(c)", destructive=True),
        Assign("inc_a", "add k to a", "a + k, b, c", k=(-2, -1, 1, 2, 3)),
        Assign("mod_a", "replace a with a % k", "a % k, b, c", k=(2, 3, 4), destructive=True),
        Assign("mul_a", "multiply a by k", "a * k, b, c", k=(-1, 2, 3)),
    ],
)
