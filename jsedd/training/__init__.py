"""The train step, its loop, and the plan of a pod job."""
