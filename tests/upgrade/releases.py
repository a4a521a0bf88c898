"""Where `make test-upgrade` builds the releases."""

from harness.server import ROOT

FIRST, LAST = (ROOT / ".tools/released" / commit for commit in ("aa17bd7", "a262eb3"))


def built(release, pattern):
    found = next(release.glob(f"target/debug/{pattern}"), None)
    assert found, "run `make test-upgrade`"
    return found
