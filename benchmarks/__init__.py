"""jsedd against its plain twin and a peer. Run `python -m benchmarks --help` in a clone."""
