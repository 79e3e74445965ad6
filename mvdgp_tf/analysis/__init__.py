"""What is asked of a fitted model. `metrics`, `plots` and `report` are public.

`assessment.py` gathers a model's answers for some rows, `explaining/` says why it gave them, `comparing/` sets them
beside other methods', `scoring.py` gives their scores intervals, `recalibrating.py` corrects them, `tripod/` has what a
paper reports of them, and `latent/` presents a `DeepGPLVM`.
"""
