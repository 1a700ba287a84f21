"""Run jsedd on Cloud TPU pods, GKE and Slurm. Standard library only: the machine that launches needs no JAX."""
