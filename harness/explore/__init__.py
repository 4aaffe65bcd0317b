"""Random faults: searches of many short schedules, and long soaks."""
