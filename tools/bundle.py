"""Makes a run's best model the bundled one of its design: python tools/bundle.py RUN"""

import sys
from pathlib import Path

from multibox.exporters.bundle import bundle

bundle(Path(sys.argv[1]))  # As text, a run folder called `lite` would mean the bundled model.
