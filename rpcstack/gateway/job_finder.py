"""Telling a server's own processes from its jobs', among all that carry its mark."""

from rpcstack.host.board import BoardProcess, Processes


class JobFinder:
    """Learns from the marked processes before, during and after one harmless session."""

    def __init__(self, before: Processes, during: Processes, after: Processes) -> None:
        self._own = {one for one in after if one in before}
        # Otherwise a job runs on a thread of the server, as in TVM's Java one, or out of sight.
        self.has_workers = bool(before) and any(one not in after for one in self._others(during))
        # Some servers start the next worker before they are asked, as ours does.
        self._spare_workers = sum(one not in after for one in self._others(before))
        if not self._spare_workers:  # Then what is new was started on first use.
            self._own = set(after)

    def server(self, found: Processes) -> list[BoardProcess]:
        """With whatever a script round it has started since: no shell is a server."""
        own, shells = [], set()
        for process in sorted(found, key=_age):
            if process in self._own or found[process].parent in shells:
                own.append(process)
                if found[process].is_shell:
                    shells.add(process.pid)
        return own

    def workers(self, found: Processes) -> list[BoardProcess]:
        """Oldest first. A job's daemon is none: it has lost its parent, or never had ours."""
        parents = {process.pid for process in self.server(found)}
        return sorted(
            (one for one in self._others(found) if found[one].parent in parents), key=_age
        )

    def ready_server(self, found: Processes) -> list[BoardProcess]:
        """Once it has offered itself again, with any workers that it has made ready."""
        workers = self.workers(found)
        return self.server(found) + workers[max(0, len(workers) - self._spare_workers) :]

    def _others(self, found: Processes) -> list[BoardProcess]:
        own = self.server(found)
        return [process for process in found if process not in own]


def _age(process: BoardProcess) -> tuple[int, int]:
    return process.born, process.pid
