"""Measures, verdict reasons and the report of a finished registration. Imports neither torch nor `dualstream.io`."""
