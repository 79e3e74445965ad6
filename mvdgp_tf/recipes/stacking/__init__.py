"""The stages of the default recipe after its learners: weighing them, building the layers, and fine-tuning."""
