"""`python -m fleet.watch NAME TOKEN` is a watcher in the background."""

import sys

from fleet.store.fleets import Store
from fleet.watch.process import in_background

in_background(Store(sys.argv[1]), sys.argv[2])
