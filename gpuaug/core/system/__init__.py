"""All that is asked of the machine: the device, the cores, threads, locks and the cache."""
