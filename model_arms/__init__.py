"""Querying models and grading their replies.

`Model` looks each `Question` up in the `Store` and has a `Provider` generate the replies that are not there.
Read `questions.py`, `model.py` and `providers/provider.py` first. Token-level backends only continue or score
token ids (`generation/backend.py`), so thinking and readouts are implemented once, in `generation/plan.py`.
"""
