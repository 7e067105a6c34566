import numpy as np


def clustered(rng, count, dimensions=16, clusters=40, drift=0.0):
    """Overlapping blobs. Their centers depend only on the shape asked for, and on `drift`."""
    centers = np.random.default_rng(dimensions).normal(size=(clusters, dimensions)) * 1.5 + drift
    picked = centers[rng.integers(clusters, size=count)]
    return (picked + rng.normal(size=(count, dimensions))).astype(np.float32)
