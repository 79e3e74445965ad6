"""The time to an event, of one cause or of several that compete, where some rows were not followed until theirs."""
