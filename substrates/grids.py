"""`grid`: small boards of colours, written as lists of rows. 0 is an empty cell, and 1 to 3 are colours."""

import random

from substrates.domains import Values
from substrates.shapes import Function, NotApplicable
from substrates.substrate import Substrate

Board = list[list[int]]
COLOURS = (1, 2, 3)


def draw(rng: random.Random) -> Board:
    height, width = rng.randint(3, 5), rng.randint(3, 5)
    board = [[rng.choice((0, 0, *COLOURS)) for _ in range(width)] for _ in range(height)]
    if rng.random() < 0.5:  # so that there is something to crop
        board[rng.choice((0, -1))] = [0] * width
    return board


def flip_vertical(board: Board) -> Board:
    return board[::-1]


def flip_horizontal(board: Board) -> Board:
    return [row[::-1] for row in board]


def transpose(board: Board) -> Board:
    return list(map(list, zip(*board, strict=True)))


def turn(board: Board, k: int) -> Board:
    for _ in range(k):
        board = transpose(board[::-1])
    return board


def roll_rows(board: Board) -> Board:
    return board[1:] + board[:1]


def roll_columns(board: Board) -> Board:
    return [row[1:] + row[:1] for row in board]


def recolour(board: Board, k: int) -> Board:
    return [[k % 3 + 1 if cell == k else cell for cell in row] for row in board]


def cycle_colours(board: Board) -> Board:
    return [[cell % 3 + 1 if cell else 0 for cell in row] for row in board]


def erase(board: Board, k: int) -> Board:
    return [[0 if cell == k else cell for cell in row] for row in board]


def crop(board: Board) -> Board:
    for _ in range(2):  # the rows, and then the columns
        used = [index for index, row in enumerate(board) if any(row)]
        if not used:
            raise NotApplicable
        board = transpose(board[used[0] : used[-1] + 1])
    return board


def drop_top(board: Board) -> Board:
    if len(board) < 2:
        raise NotApplicable
    return board[1:]


def slide_right(board: Board) -> Board:
    return [sorted(row, key=bool) for row in board]


def fall(board: Board) -> Board:
    return transpose(slide_right(transpose(board)))


def mirror(board: Board) -> Board:
    if any(len(row) > 6 for row in board):
        raise NotApplicable
    return [row + row[::-1] for row in board]


grid = Substrate(
    "grid",
    Values(draw, takes="a grid of integers, as a list of rows,"),
    [
        Function("flip_vertical", "flip top to bottom", flip_vertical),
        Function("flip_horizontal", "flip left to right", flip_horizontal),
        Function("transpose", "make the rows the columns", transpose),
        Function("turn_k", "turn clockwise by k times 90 degrees", turn, k=(1, 2, 3)),
        Function("roll_rows", "move the top row to the bottom", roll_rows),
        Function("roll_columns", "move the left column to the right side", roll_columns),
        Function("cycle_colours", "change 1 to 2, 2 to 3 and 3 to 1", cycle_colours),
        Function("mirror", "add each row's mirror image to its right", mirror),
        Function("recolour_k", "change each k to k % 3 + 1", recolour, k=COLOURS, destructive=True),
        Function("erase_k", "change each k to 0", erase, k=COLOURS, destructive=True),
        Function("crop", "remove the outer rows and columns that hold only 0", crop, destructive=True),
        Function("drop_top", "remove the top row", drop_top, destructive=True),
        Function("fall", "let the cells that are not 0 fall to the bottom", fall, destructive=True),
        Function("slide_right", "slide the cells that are not 0 to the right", slide_right, destructive=True),
    ],
)
