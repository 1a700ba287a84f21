"""The named experiments: one ml-collections file each."""
