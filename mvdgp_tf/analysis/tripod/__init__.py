"""The parts of a page that the TRIPOD+AI guideline asks of a prediction study (Collins et al., 2024)."""
