"""The release of every test that specifies none: the expected values were recorded from its binaries."""

from berth.api.releases import get_release
from berth.simulator.cluster import Settings

RECORDED_RELEASE = get_release("1.34")
RECORDED_SETTINGS = Settings(release=RECORDED_RELEASE)
