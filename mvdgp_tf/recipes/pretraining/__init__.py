"""The first two stages of the paper's recipe: the DNN, and the SVGPs that copy it."""
