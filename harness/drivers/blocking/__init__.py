"""Running a Driver that blocks: in a caller process, below a reaper, and never inside pytest.

A pool's workers are children of whoever makes the pool, and a kernel may crash that process too.
"""
