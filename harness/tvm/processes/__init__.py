"""A farm of real processes, which a target file starts."""
