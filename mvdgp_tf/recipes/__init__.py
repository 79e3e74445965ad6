"""Recipes: each turns a `Problem` into a fitted `MvDGP`. `choice.py` picks one from the user's options.

default.py     the default model: learners, then a shared layer on their out-of-sample outputs. Its stages: stacking/
paper.py       the paper's model: a DNN, SVGPs on its activations, then fine-tuning. Its stages: pretraining/
running/       progress bars, TensorBoard, checkpoints and early stopping, for any stage
"""
