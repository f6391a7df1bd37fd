"""Layer 1: errors, checks and random numbers, with rooms for values, native code and the system.

It imports nothing else of gpuaug.
"""

from gpuaug.core.native import import_numba

import_numba()  # Before any module imports it in the usual way.
