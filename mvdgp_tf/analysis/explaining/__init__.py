"""Why a model answers as it does: by view, by column and by row."""
