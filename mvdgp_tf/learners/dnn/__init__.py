"""The DNN as a learner: an ensemble of Keras networks on all views at once, each of which leaves some rows out.

learner.py    fits it, and hands its hidden activations to a GP layer
features.py   what it takes from each view
training.py   the Keras model, and how long and how large it is trained
"""
