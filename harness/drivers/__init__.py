"""How each system is handed a job, and what its answer means. Start at driver.py."""
