"""The child process: adapters from tasks to ``dualstream.workflows``. Never imports slicer, vtk or qt."""
