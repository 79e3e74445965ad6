"""What is asked of a fitted model. `metrics`, `plots` and `report` are public.

`assessment.py` gathers a model's answers for some rows, `explaining/` says why it gave them, `comparing/` sets them
beside other methods', `conformal.py` turns them into sets and intervals, and `latent/` presents a `DeepGPLVM`.
"""
