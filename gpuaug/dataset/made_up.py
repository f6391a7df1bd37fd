"""The former place of `film`."""

from gpuaug.dataset.standins import film as film
