"""Slicer's real scene and module logics, set up as the application does."""

import tempfile
from types import SimpleNamespace

import slicer

_LOGICS = {
    "Colors": "vtkMRMLColorLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Transforms": "vtkSlicerTransformLogic",
    "SubjectHierarchy": "vtkSlicerSubjectHierarchyModuleLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Tables": "vtkSlicerTablesLogic",
}


def start_scene():
    """Make ``slicer.mrmlScene`` and ``slicer.modules``, once, and return the application logic."""
    if hasattr(slicer, "modules"):
        return slicer.modules.applicationLogic
    slicer.mrmlScene = scene = slicer.vtkMRMLScene()
    cache, manager = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    directory = tempfile.TemporaryDirectory()
    cache.SetRemoteCacheDirectory(directory.name)
    manager.SetCacheManager(cache)
    scene.SetDataIOManager(manager)
    application = slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    slicer.modules = SimpleNamespace(applicationLogic=application, cacheDirectory=directory)
    for name, class_name in _LOGICS.items():
        logic = getattr(slicer, class_name)()
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
        setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
    application.SetColorLogic(slicer.modules.colors.logic())
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    for class_name in ("vtkMRMLSliceNode", "vtkMRMLSliceCompositeNode"):
        node = scene.CreateNodeByClass(class_name)
        node.UnRegister(None)
        node.SetLayoutName("Red")
        scene.AddNode(node)
    view = scene.GetFirstNodeByClass("vtkMRMLSliceNode")
    view.SetDefaultOrientation("Axial")
    view.SetOrientationToDefault()
    return application


def save_node(node, path):
    storage = node.CreateDefaultStorageNode()
    storage.UnRegister(None)
    storage.SetFileName(str(path))
    assert storage.WriteData(node)
    return path
