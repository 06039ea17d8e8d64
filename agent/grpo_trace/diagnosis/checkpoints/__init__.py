"""The last good checkpoint: complete on every rank, still on disk, and from before the first NaN, drift or collapse."""
