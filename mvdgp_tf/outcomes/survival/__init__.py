"""The time to an event, where some rows were not followed until theirs."""
