"""Layer 1: the values in which the stages meet, and the tools that they all use.

Records, geometry, batches and errors are here, with the random number generator, the decorators
for native code, threads, and all that is asked of the machine. It imports nothing else of gpuaug.
"""

from gpuaug.core.numba_import import import_numba

import_numba()  # Before any module here imports it in the usual way.
