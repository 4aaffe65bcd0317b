"""Fault injection for RPC watchdogs. docs/scenarios.md describes the public names."""

import pkgutil

# A project's own folder `harness`, if it has no __init__.py, would else lose to this package.
__path__ = list(dict.fromkeys([*pkgutil.extend_path([], __name__), *__path__]))
