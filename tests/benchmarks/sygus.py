"""A register task as a SyGuS problem for cvc5: one function an operation, and one constraint an example."""

import ast
import re

import cvc5

OPERATORS = {ast.Add: "+", ast.Mult: "*", ast.Mod: "mod"}


def format_term(node):
    match node:
        case ast.Constant(value):
            return str(value)
        case ast.Name(register):
            return f"({register} s)"
        case ast.UnaryOp(ast.USub(), operand):
            return f"(- {format_term(operand)})"
        case ast.BinOp(left, operator, right):
            return f"({OPERATORS[type(operator)]} {format_term(left)} {format_term(right)})"
        case ast.Call(ast.Name(function), [argument]):
            return f"({function} {format_term(argument)})"
    raise ValueError(ast.unparse(node))


def format_state(parts):
    return f"(state {' '.join(format_term(ast.parse(str(part), mode='eval').body) for part in parts)})"


def format_problem(substrate, examples):
    operations = list(substrate.operations.values())
    steps = " ".join(f"(op{i} Start)" for i in range(len(operations)))
    return "\n".join(
        [
            "(set-logic ALL)",
            "(declare-datatype State ((state (a Int) (b Int) (c Int))))",
            *(
                f"(define-fun op{i} ((s State)) State {format_state(operation.type.list_parts(operation.k))})"
                for i, operation in enumerate(operations)
            ),
            f"(synth-fun f ((s State)) State ((Start State)) ((Start State (s {steps}))))",
            *(
                f"(constraint (= (f {format_state(input_value)}) {format_state(expected)}))"
                for input_value, expected in examples
            ),
            "(check-synth)",
        ]
    )


def find_first_fit(substrate, examples, seconds):
    """The first pipeline that cvc5 finds, or None if its time runs out."""
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("sygus", "true")
    solver.setOption("tlimit-per", str(1000 * seconds))
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SYGUS_2_1, format_problem(substrate, examples), "task")
    while not (command := parser.nextCommand()).isNull():
        answer = command.invoke(solver, parser.getSymbolManager())
    names = list(substrate.operations)
    outermost_first = [names[int(index)] for index in re.findall(r"op(\d+)", answer)]
    return tuple(reversed(outermost_first)) if "define-fun" in answer else None
