"""Stand-ins for what the slicer-core wheel lacks: PythonQt, the CTK and MRML widgets, and the application."""
