"""Renders a slice view with Slicer's own slice logic and displayable managers."""

import slicer
import vtk
from PIL import Image
from vtk.util import numpy_support

from .scene import start_scene


class SliceView:
    def __init__(self, width, height):
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(start_scene())
        self.logic.SetMRMLScene(slicer.mrmlScene)
        self.node = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSliceNode")
        self.logic.SetSliceNode(self.node)
        self.logic.ResizeSliceNode(width, height)
        self.window, renderer = vtk.vtkRenderWindow(), vtk.vtkRenderer()
        self.window.SetOffScreenRendering(True)
        self.window.SetSize(width, height)
        self.window.AddRenderer(renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.window)
        self.mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
        self.mapper.SetColorWindow(255)
        self.mapper.SetColorLevel(127.5)
        actor.SetMapper(self.mapper)
        renderer.AddViewProp(actor)
        self.group = slicer.vtkMRMLDisplayableManagerGroup()
        self.group.SetRenderer(renderer)
        for kind in ("Segmentations", "Transforms"):
            manager = getattr(slicer, f"vtkMRML{kind}DisplayableManager2D")()
            manager.SetMRMLApplicationLogic(start_scene())
            self.group.AddDisplayableManager(manager)
        self.group.SetMRMLDisplayableNode(self.node)

    def close(self):
        self.group.SetMRMLDisplayableNode(None)
        self.logic.SetMRMLScene(None)

    def render_image(self):
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        self.window.Render()
        grabber = vtk.vtkWindowToImageFilter()
        grabber.SetInput(self.window)
        grabber.ReadFrontBufferOff()
        grabber.Update()
        width, height = self.window.GetSize()
        pixels = numpy_support.vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars())
        return Image.fromarray(pixels.reshape(height, width, 3)[::-1].copy())
