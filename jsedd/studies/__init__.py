"""Whole studies: sweeps, reports, and the quality of samples."""
