"""Exact search: minimum depth, every fit, live prefixes, skeleton fill, selectors and verified tasks."""

from typing import TYPE_CHECKING

from depthwall.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from oracle.batch import Result, audit_file, generate_tasks, solve_file
    from oracle.budget import Budget, Undecided
    from oracle.cells import Cell
    from oracle.fits import Fits
    from oracle.generate import generate_task
    from oracle.search import Search
    from oracle.solver import Audit, Solution, audit, fill, solve

__all__ = [
    "Audit",
    "Budget",
    "Cell",
    "Fits",
    "Result",
    "Search",
    "Solution",
    "Undecided",
    "audit",
    "audit_file",
    "fill",
    "generate_task",
    "generate_tasks",
    "solve",
    "solve_file",
]

# So that `Budget` and `Cell` can be had without loading numba.
__getattr__ = create_lazy_getattr(
    __name__,
    {
        "solver": "Audit Solution audit fill solve",
        "batch": "Result audit_file generate_tasks solve_file",
        "budget": "Budget Undecided",
        "fits": "Fits",
        "cells": "Cell",
        "generate": "generate_task",
        "search": "Search",
    },
)
