"""The former place of `RecordRun`."""

from gpuaug.pipeline.reading import RecordRun as RecordRun
