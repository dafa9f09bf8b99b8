"""Every tuned value, with its unit; one module for each stage."""
