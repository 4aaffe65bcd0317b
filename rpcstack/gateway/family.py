"""Telling a server's own processes from its jobs', among all that carry its mark."""

from rpcstack.gateway.sweeper import Processes
from rpcstack.host.board import BoardProcess


class Family:
    """Learned from the marked processes before, during and after one harmless session."""

    def __init__(self, before: Processes, during: Processes, after: Processes) -> None:
        # Otherwise a job runs on a thread of the server, as in TVM's Java one, or out of sight.
        self.has_workers = any(process not in after for process in during)
        # Some servers start the next worker before they are asked, as ours does.
        self._spare_workers = sum(process not in after for process in before)
        self._own = {one for one in after if one in before or not self._spare_workers}

    def workers(self, found: Processes) -> list[BoardProcess]:
        """Oldest first. A job's daemon is none: it has lost its parent, or never had ours."""
        parents = {process.pid for process in self._own}
        children = [one for one in found if one not in self._own and found[one] in parents]
        return sorted(children, key=lambda process: (process.born, process.pid))

    def server(self, found: Processes) -> list[BoardProcess]:
        return [process for process in found if process in self._own]

    def ready_server(self, found: Processes) -> list[BoardProcess]:
        """Once it has offered itself again, with any workers that it has made ready."""
        workers = self.workers(found)
        return self.server(found) + workers[max(0, len(workers) - self._spare_workers) :]
