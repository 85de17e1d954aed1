"""The runtime: the entry point that Python calls, the driver loop, the thread pool, and whole programs."""
