import sys

from liefm.cli import main

sys.exit(main())
