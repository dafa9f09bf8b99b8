"""Registration and export as jobs that a worker process runs. Needs a scene, but not Qt."""
