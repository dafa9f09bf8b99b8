"""Registration of a case list."""
