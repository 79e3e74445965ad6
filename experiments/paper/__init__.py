"""The tasks and tables of Zhu, Zhao and Sun, and further studies of the supervised model."""
