"""`python -m gpuaug` is the `gpuaug` command."""

import sys

from gpuaug.cli import main

sys.exit(main())
