"""Running plans in this process: the foreign call, the worker threads, and programs of several stretches."""
