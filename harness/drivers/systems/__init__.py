"""The applications that a user's own `server.command` must name, so their paths never change."""
