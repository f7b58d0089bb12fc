"""Each module here is a subcommand of the benchmark. bench.py says what a module provides."""
