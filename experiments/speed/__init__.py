"""Time and memory: beside stock GPflux and GPyTorch, as the data grows, on several devices, and when serving."""
