"""What is stored: workdirs, checkpoints, exported models, and the SEDD authors' folders."""
