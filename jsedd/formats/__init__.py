"""What is stored: workdirs, checkpoints, exported models, and other people's pretrained models."""

RUN_VERSION = 2  # Of run.json. It stands here so that a sweep can read that file without importing JAX.
