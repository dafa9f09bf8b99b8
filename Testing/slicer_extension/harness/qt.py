"""Slicer's ``qt`` module, with only the names that the extension and ``slicer.util`` may use."""

import io
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

from PyQt5 import QtCore, QtGui, QtWidgets, uic

from . import widgets
from .proxy import Proxy

QApplication, QIcon, QUrl, QFile, Qt = QtWidgets.QApplication, QtGui.QIcon, QtCore.QUrl, QtCore.QFile, QtCore.Qt
QMessageBox = SimpleNamespace(Question=4, Ok=0x400, Cancel=0x400000)
# Tests put the user's answers here; a dialog that a test does not expect fails it.
QFileDialog = SimpleNamespace(getSaveFileName=None, getExistingDirectory=None)
QDesktopServices = SimpleNamespace(openUrl=None)


def QTimer():
    return Proxy(QtCore.QTimer())


class QUiLoader:
    def load(self, file):
        tree = ElementTree.parse(file.fileName())
        file.close()
        for header in tree.iter("header"):
            sys.modules[Path(header.text).stem] = widgets
        # PyQt does not know vtkMRMLScene*, nor the enums of other libraries.
        connections = tree.find("connections")
        tree.getroot().remove(connections)
        for value in tree.findall(".//property/set"):
            if value.text.startswith("ctk"):
                names = (name.split("::") for name in value.text.split("|"))
                value.tag, value.text = "number", str(sum(getattr(getattr(widgets, c), flag) for c, flag in names))
        root = uic.loadUi(io.BytesIO(ElementTree.tostring(tree.getroot())))
        for connection in connections:
            sender, signal, receiver, slot = (part.text for part in connection)
            assert (sender, signal) == (root.objectName(), "mrmlSceneChanged(vtkMRMLScene*)")
            assert slot == "setMRMLScene(vtkMRMLScene*)"
            root.mrmlSceneChanged.connect(getattr(root, receiver).setMRMLScene)
        return Proxy(root)
