"""What the pytest plugin does in a run that has scenarios. `pytest_rpcharness` is its front."""
