"""The driver for TVM's protocol. No other part of the engine speaks it."""
