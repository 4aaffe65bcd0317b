"""All that only a TVM farm has. `target.py` says what it adds to the engine."""
