History = dict[str, list[float]]


class Monitor:
    def __init__(self, *a):
        pass

    def fit(self, stage, model, source, batch_size, epochs, **k):
        return model.fit(source, batch_size=batch_size, epochs=epochs, verbose=0, **k).history

    def record(self, stage, h):
        return h
