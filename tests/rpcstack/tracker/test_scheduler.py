"""The scheduler against a model made of two lists."""

import itertools
from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from rpcstack.protocol.tracker import Grant, Queue
from rpcstack.tracker.scheduler import Scheduler

PEERS = range(4)
peers, keys = st.sampled_from(PEERS), st.sampled_from("ab")


class SchedulerMatchesModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scheduler = Scheduler()
        for peer in PEERS:
            self.scheduler.join(peer)
        self.offers = []  # (peer, key, grant), oldest first.
        self.requests = []  # (-priority, admitted, peer, key)
        self.suspended = set()
        self.arrivals = itertools.count()

    def match(self):
        matches = []
        for offer in [offer for offer in self.offers if offer[0] not in self.suspended]:
            if waiting := [request for request in self.requests if request[3] == offer[1]]:
                self.offers.remove(offer)
                self.requests.remove(min(waiting))
                matches.append((min(waiting)[2], offer[2]))
        return matches

    @rule(peer=peers, key=keys, number=st.integers(0, 5))
    def put(self, peer, key, number):
        grant = Grant("host", 1, f"{key}:{number}")
        self.offers = [offer for offer in self.offers if offer[2] != grant] + [(peer, key, grant)]
        assert [match[:2] for match in self.scheduler.put(peer, key, grant)] == self.match()

    @rule(peer=peers, key=keys, priority=st.integers(-1, 1))
    def request(self, peer, key, priority):
        self.requests.append((-priority, next(self.arrivals), peer, key))
        assert [match[:2] for match in self.scheduler.request(peer, key, priority)] == self.match()

    @rule(peer=peers)
    def reconnect(self, peer):
        self.offers = [offer for offer in self.offers if offer[0] != peer]
        self.requests = [request for request in self.requests if request[2] != peer]
        self.suspended.discard(peer)
        self.scheduler.leave(peer)
        self.scheduler.join(peer)

    @rule(peer=peers)
    def toggle_silence(self, peer):
        self.suspended ^= {peer}
        if peer in self.suspended:
            self.scheduler.suspend(peer)
        else:
            self.offers.sort(key=lambda offer: offer[0] == peer)  # To the back of the line.
            assert [match[:2] for match in self.scheduler.resume(peer)] == self.match()

    @invariant()
    def figures_agree(self):
        free = Counter(key for peer, key, _ in self.offers if peer not in self.suspended)
        pending = Counter(request[3] for request in self.requests)
        assert self.scheduler.queues() == {
            key: Queue(free[key], pending[key]) for key in free + pending
        }
        for peer in PEERS:
            offered = [grant for owner, _, grant in self.offers if owner == peer]
            assert list(self.scheduler.offers_of(peer)) == offered


TestScheduler = SchedulerMatchesModel.TestCase
