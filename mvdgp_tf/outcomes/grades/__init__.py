"""One grade per row: classes that have an order, such as the stages of a disease."""
