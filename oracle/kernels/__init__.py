"""The compiled part of the search. Read `graph.py` first."""
