"""How a system is started, hurt and observed."""
