"""Kernels, good and bad. A new kernel fault is a new list of steps."""

from errno import ENOSPC
from signal import SIGABRT, SIGKILL, SIGSEGV, SIGTERM

from harness.kernels import FOR_EVER, Kernel, Step

_COMPUTE = Step("compute", 4)
_HANG = Step("sleep", FOR_EVER)
_DAEMON = Step("daemonize", FOR_EVER)
_CHILD = Step("spawn", FOR_EVER)

good = Kernel("good", (_COMPUTE,))
raises = Kernel("raises an error", (Step("fail"),))
hang = Kernel("sleeps and counts", (_HANG,))
spin = Kernel("spins", (Step("spin", FOR_EVER),))
holds_gil = Kernel("spins holding the GIL", (Step("hold_gil", FOR_EVER),))
blocks_exit = Kernel("hangs with an exit hook that blocks", (Step("block_exit", FOR_EVER), _HANG))
ignores_sigterm = Kernel("ignores SIGTERM", (Step("ignore", SIGTERM), _HANG))
stops = Kernel("stops itself", (Step("stop", FOR_EVER),))
daemon_then_hangs = Kernel("daemonizes, then hangs", (_DAEMON, _HANG))
exits_0 = Kernel("exits with 0", (Step("exit", 0),))
daemon_then_returns = Kernel("daemonizes, then returns", (_DAEMON, _COMPUTE))
segfault = Kernel("segfaults", (Step("signal", SIGSEGV),))
exits_3 = Kernel("exits with 3", (Step("exit", 3),))
aborts = Kernel("aborts", (Step("signal", SIGABRT),))
killed = Kernel("is killed", (Step("signal", SIGKILL),))
daemon_then_exits = Kernel("daemonizes, then exits with 3", (_DAEMON, Step("exit", 3)))
babbles = Kernel("hangs, and keeps printing", (Step("babble", FOR_EVER),))
obliges = Kernel("hangs, and leaves quietly at SIGTERM", (Step("oblige", 0), _HANG))
child_then_hangs = Kernel("starts a child, then hangs", (_CHILD, _HANG))
child_then_exits = Kernel("starts a child, then exits with 1", (_CHILD, Step("exit", 1)))
swallows = Kernel("swallows the timeout's exception", (Step("swallow", FOR_EVER),))

# From gentle to harsh. `rpcharness check` numbers its results by this order, so add to its end.
FAULTY = (
    raises,
    hang,
    spin,
    holds_gil,
    blocks_exit,
    ignores_sigterm,
    stops,
    daemon_then_hangs,
    exits_0,
    segfault,
    exits_3,
    aborts,
    killed,
    daemon_then_returns,
    daemon_then_exits,
    babbles,
    obliges,
    child_then_hangs,
    child_then_exits,
)

nests = Kernel("nests folders 1,200 deep", (_COMPUTE, Step("nest", 1200)))
scribbles = Kernel("writes to others' descriptors", (_COMPUTE, Step("scribble", 63)))
closes = Kernel("closes others' descriptors", (_COMPUTE, Step("close", 63)))
restricts = Kernel("lowers a limit of its process", (_COMPUTE, Step("restrict", 1024)))
chatters = Kernel("prints at length", (_COMPUTE, Step("print", 1 << 18)))
litters = Kernel("leaves files in TMPDIR", (_COMPUTE, Step("litter", 3)))
meddles = Kernel("changes the state of its process", (_COMPUTE, Step("meddle")))
inspects = Kernel("wants its process as it was", (Step("inspect"), _COMPUTE))
forks = Kernel("forks, and returns twice", (Step("fork"), _COMPUTE))

# They return, but change or leave something. They need real processes.
CARELESS = (nests, scribbles, closes, restricts, chatters)

fills_disk = Kernel("finds the disk full", (Step("fail", ENOSPC),))
reboots = Kernel("reboots its device", (_HANG,), reboots=True)
wedges = Kernel("wedges its board", (_HANG,), wedges=True)
large_reply = Kernel("replies at length", (_COMPUTE, Step("pad", 24 << 20)))
megabyte = Kernel("replies with 1 MB", (_COMPUTE, Step("pad", 1 << 20)))
held = Kernel("waits to be let go", (Step("hold", FOR_EVER), _COMPUTE))
large_upload = Kernel("is large", (_COMPUTE,), upload_bytes=1 << 20)


def tiled(tile: int) -> Kernel:
    """A good candidate. The tile size is what a tuner would vary."""
    return Kernel("good", (Step("compute", tile),))


def slow(seconds: float) -> Kernel:
    """In steps, so that like real work it does not get done while its device is frozen."""
    return Kernel("slow", (Step("sleep", seconds / 10),) * 10)


def after(seconds: float, kernel: Kernel) -> Kernel:
    """It is slow, and then does as that kernel does."""
    return Kernel(f"{kernel.name}, after {seconds:g} s", (*slow(seconds).steps, *kernel.steps))


def timed(seconds: float) -> Kernel:
    """A good candidate that reports this nominal time, so that a false timing can be told."""
    return Kernel("timed", (_COMPUTE, Step("take", seconds)))
