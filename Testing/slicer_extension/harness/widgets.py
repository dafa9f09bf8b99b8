"""The CTK and MRML widgets, bound to the real scene. ``METHODS`` and ``SIGNALS`` list what the real ones offer."""

import slicer
import vtk
from PyQt5 import QtCore, QtGui, QtWidgets
from PyQt5.QtCore import pyqtProperty, pyqtSignal


class qMRMLWidget(QtWidgets.QWidget):
    METHODS = ("setMRMLScene",)
    mrmlSceneChanged = pyqtSignal(object)

    def setMRMLScene(self, scene):
        self.mrmlSceneChanged.emit(scene)


def _set_row_layout(owner, *widgets):
    layout = QtWidgets.QHBoxLayout(owner)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)


def _make_menu():
    menu = QtWidgets.QComboBox()
    menu.setSizeAdjustPolicy(menu.AdjustToMinimumContentsLengthWithIcon)
    return menu


class qMRMLNodeComboBox(QtWidgets.QWidget):
    METHODS = ("currentNode", "setCurrentNode", "setMRMLScene", "nodeCount", "nodeFromIndex")
    SIGNALS = ("currentNodeChanged(vtkMRMLNode*)",)
    currentNodeChanged = pyqtSignal(object)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._types, self._children, self._none, self._none_text = [], True, False, "None"
        self._scene = self._current = None
        self._tags = []
        self._menu = _make_menu()
        _set_row_layout(self, self._menu)

    def setNodeTypes(self, types):
        self._types = types

    def setShowChildNodeTypes(self, show):
        self._children = show

    def setNoneEnabled(self, enabled):
        self._none = enabled

    def setNoneDisplay(self, text):
        self._none_text = text

    def setAddEnabled(self, enabled):
        assert not enabled, "the stand-in cannot add nodes"

    def setRemoveEnabled(self, enabled):
        assert not enabled, "the stand-in cannot remove nodes"

    def setMRMLScene(self, scene):
        for tag in self._tags:
            self._scene.RemoveObserver(tag)
        self._scene, self._tags = scene, []
        if scene:
            events = (scene.NodeAddedEvent, scene.NodeRemovedEvent)
            self._tags = [scene.AddObserver(event, lambda *_: self._update()) for event in events]
            self._tags.append(scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._select_adjacent_node, -10.0))
            self._tags.append(scene.AddObserver(scene.EndImportEvent, lambda *_: self._rebuild_list()))
            self._update()

    def _rebuild_list(self):
        """After an import the list is rebuilt, and briefly holds None while IsBatchProcessing() is already false."""
        node = self._current
        self.setCurrentNode(None)
        self.setCurrentNode(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _select_adjacent_node(self, scene, event, node):
        """Like QComboBox, select the next row when the current one is removed, or else the previous row."""
        if node is self._current and not scene.IsBatchProcessing():
            rows = [None, *self._list_nodes()]
            index = rows.index(node)
            self.setCurrentNode(rows[index + 1] if index + 1 < len(rows) else rows[index - 1])

    def _list_nodes(self):
        nodes = [node for name in self._types if self._scene for node in slicer.util.getNodesByClass(name)]
        nodes = [node for node in dict.fromkeys(nodes) if self._children or node.GetClassName() in self._types]
        return [node for node in nodes if not node.GetHideFromEditors()]

    def _update(self):
        self.setCurrentNode(self._current)

    def _show_text(self, text):
        self._menu.clear()
        self._menu.addItem(text)

    def nodeCount(self):
        return len(self._list_nodes())

    def nodeFromIndex(self, index):
        return self._list_nodes()[index]

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        nodes = self._list_nodes()
        if node not in nodes:
            node = None if self._none or not nodes else nodes[0]
        self._show_text(node.GetName() if node else self._none_text)
        if node is not self._current:
            self._current = node
            self.currentNodeChanged.emit(node)


class qMRMLCheckableNodeComboBox(qMRMLNodeComboBox):
    METHODS = (*qMRMLNodeComboBox.METHODS, "checkedNodes", "check", "uncheck")
    SIGNALS = ("checkedNodesChanged()",)
    checkedNodesChanged = pyqtSignal()
    _checked = ()

    def checkedNodes(self):
        return list(self._checked)

    def check(self, node):
        self._set_checked([*self._checked, node])

    def uncheck(self, node):
        self._set_checked([other for other in self._checked if other is not node])

    def _rebuild_list(self):
        self._set_checked([])

    def _update(self):
        self._set_checked(self._checked)

    def _set_checked(self, nodes):
        before, self._checked = self._checked, tuple(node for node in self._list_nodes() if node in nodes)
        self._show_text(", ".join(node.GetName() for node in self._checked) or "None")
        if before != self._checked:
            self.checkedNodesChanged.emit()


class qMRMLSegmentSelectorWidget(qMRMLWidget):
    METHODS = ("currentNode", "currentSegmentID", "setCurrentNode", "setCurrentSegmentID")
    SIGNALS = ("currentSegmentChanged(QString)", "currentNodeChanged(vtkMRMLNode*)")
    currentSegmentChanged, currentNodeChanged = pyqtSignal(str), pyqtSignal(object)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._node_selector, self._menu, self._segment_id = qMRMLNodeComboBox(), _make_menu(), ""
        self._node_selector.setNodeTypes(["vtkMRMLSegmentationNode"])
        self._node_selector.currentNodeChanged.connect(self._on_node_changed)
        _set_row_layout(self, self._node_selector, self._menu)
        for name in ("setMRMLScene", "setNoneEnabled", "currentNode", "setCurrentNode"):
            setattr(self, name, getattr(self._node_selector, name))

    def _on_node_changed(self, node):
        """The segment ID stays, without a signal, if the new node is None or has a segment with that ID."""
        if node and not node.GetSegmentation().GetSegment(self._segment_id):
            self.setCurrentSegmentID("")
        self.currentNodeChanged.emit(node)

    def currentSegmentID(self):
        return self._segment_id

    def setCurrentSegmentID(self, segment_id):
        self._segment_id = segment_id
        self._menu.clear()
        segment = segment_id and self.currentNode().GetSegmentation().GetSegment(segment_id)
        self._menu.addItem(segment.GetName() if segment else "None")
        self.currentSegmentChanged.emit(segment_id)


class ctkCollapsibleButton(QtWidgets.QWidget):
    _HEADER = 26

    def __init__(self, parent=None):
        super().__init__(parent)
        self._text, self._collapsed = "", False
        self.setContentsMargins(0, self._HEADER, 0, 0)

    def setText(self, text):
        self._text = text

    def setCollapsed(self, collapsed):
        self._collapsed = collapsed
        self.setMinimumHeight(self._HEADER if collapsed else 0)
        self.setMaximumHeight(self._HEADER if collapsed else QtWidgets.QWIDGETSIZE_MAX)

    collapsed = pyqtProperty(bool, lambda self: self._collapsed, setCollapsed)

    def paintEvent(self, event):
        painter, header = QtGui.QPainter(self), QtCore.QRect(0, 0, self.width(), self._HEADER)
        painter.fillRect(header, self.palette().button().color().darker(108))
        arrow = (
            "\N{BLACK RIGHT-POINTING SMALL TRIANGLE}" if self._collapsed else "\N{BLACK DOWN-POINTING SMALL TRIANGLE}"
        )
        painter.drawText(header, QtCore.Qt.AlignVCenter, f"  {arrow}  {self._text}")


class ctkPathLineEdit(QtWidgets.QWidget):
    SIGNALS = ("currentPathChanged(QString)",)
    currentPathChanged = pyqtSignal(str)
    Dirs, Files, Readable, NoDotAndDotDot = 0x001, 0x002, 0x010, 0x1000

    def __init__(self, parent=None):
        super().__init__(parent)
        self._edit = QtWidgets.QLineEdit(textChanged=self.currentPathChanged)
        _set_row_layout(self, self._edit)

    def setFilters(self, filters):
        assert filters & (self.Dirs | self.Files)

    currentPath = pyqtProperty(str, lambda self: self._edit.text(), lambda self, path: self._edit.setText(path))


class ctkSliderWidget(QtWidgets.QWidget):
    SIGNALS = ("valueChanged(double)",)
    valueChanged = pyqtSignal(float)

    def __init__(self, parent=None):
        super().__init__(parent)
        slider = QtWidgets.QSlider(QtCore.Qt.Horizontal, maximum=100)
        self._box = box = QtWidgets.QDoubleSpinBox(valueChanged=self.valueChanged)
        box.valueChanged.connect(lambda value: slider.setValue(int(value)))
        _set_row_layout(self, slider, box)
        self.setMinimum, self.setMaximum, self.setValue = box.setMinimum, box.setMaximum, box.setValue
        self.setDecimals, self.setSuffix = box.setDecimals, box.setSuffix

    value = pyqtProperty(float, lambda self: self._box.value(), lambda self, value: self._box.setValue(value))
