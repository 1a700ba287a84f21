"""Stored models: workdirs, exports and the SEDD authors' checkpoints."""
