"""An order that keeps every core busy until a parallel run ends."""


def pytest_collection_modifyitems(items):
    items.sort(key=_turn)


def _turn(item):
    """Searches are long, real processes mostly wait, and short simulations fill the last gaps."""
    if "simulations" in item.fixturenames:
        return 0
    chosen = item.callspec.params.get("farm") if hasattr(item, "callspec") else None
    return 2 if chosen and chosen.target.description.is_simulated else 1
