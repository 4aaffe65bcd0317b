"""Which termination policy a new device runs under."""

from harness.errors import Unsupported, WrongUse
from harness.history.description import Description
from rpcstack.host import CannotStart
from rpcstack.server.policies import BUILT_IN, find_policy


def choose_policy(target: Description, policy: str | type | None) -> tuple[str, bool | None]:
    """Its name, and whether jobs run in workers, if that is known."""
    if isinstance(policy, type):
        policy = f"{policy.__module__}:{policy.__qualname__}"
    policy = policy or target.policies[0]
    if policy in target.policies:
        return policy, BUILT_IN[policy].isolated if policy in BUILT_IN else None
    if policy in BUILT_IN:
        raise Unsupported(f"{target.name} has no policy '{policy}'")
    try:
        isolated = find_policy(policy).isolated
    except CannotStart as error:
        raise WrongUse(str(error)) from None
    target.require("launcher")
    return policy, isolated
