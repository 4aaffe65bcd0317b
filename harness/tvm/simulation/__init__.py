"""The `sim` target: the unchanged stack on a virtual clock, over a simulated Host."""
