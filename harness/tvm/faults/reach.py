"""The parts of a farm that its faults reach for."""

from harness.faults.scene import Scene
from harness.tvm.driver.base import FarmDriver
from harness.tvm.driver.driver import TvmDriver
from harness.tvm.driver.peers import TvmPeers
from harness.tvm.driver.tracker import TrackerWatcher


def tracker_of(scene: Scene) -> TrackerWatcher:
    assert isinstance(scene.driver, TvmDriver), 'this fault must need "tracker"'
    return scene.driver.tracker


def peers_of(scene: Scene) -> TvmPeers:
    assert isinstance(scene.driver, FarmDriver), 'this fault must need "sessions"'
    return scene.driver.peers
