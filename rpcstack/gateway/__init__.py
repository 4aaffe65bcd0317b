"""The gateway: a watchdog that stands outside devices which run a stock server."""
