"""One step of undo for the nodes that a correction replaces."""

from dataclasses import dataclass

import slicer

from . import mrml
from .mrml import Node
from .result import FIXED_ROLE, MOVING_ROLE, PREFIX

_ROLE_PREFIXES = (PREFIX, FIXED_ROLE, MOVING_ROLE, "transform")


@dataclass(frozen=True)
class _NodeState:
    name: str
    content: Node
    references: dict[str, list[Node]]


class SceneChanges:
    """Records nodes before they are changed or removed, and nodes that are added."""

    def __init__(self) -> None:
        self._states: dict[Node, _NodeState] = {}
        self._added_nodes: list[Node] = []
        self._moved_nodes: list[tuple[Node, Node, Node]] = []

    def record_state(self, node: Node) -> None:
        """Call this for every node before the first of them changes, so that their mutual references are kept."""
        content = node.NewInstance()
        # A volume's image is replaced and never modified, so it need not be copied.
        content.CopyContent(node, not node.IsA("vtkMRMLVolumeNode"))
        references = {role: mrml.get_references(node, role) for role in mrml.get_reference_roles(node, _ROLE_PREFIXES)}
        self._states[node] = _NodeState(node.GetName(), content, references)

    def add_node(self, class_name: str, name: str) -> Node:
        self._added_nodes.append(mrml.add_node(class_name, name))
        return self._added_nodes[-1]

    def move_children(self, old_parent: Node, new_parent: Node) -> None:
        for child in mrml.find_children(old_parent):
            mrml.set_parent_transform(child, new_parent)
            self._moved_nodes.append((child, old_parent, new_parent))

    def revert_changes(self) -> None:
        scene = slicer.mrmlScene
        for node, state in self._states.items():
            if node.GetScene() is None:
                scene.AddNode(node)
            node.CopyContent(state.content, not node.IsA("vtkMRMLVolumeNode"))
            node.SetName(state.name)
            if node.IsA("vtkMRMLDisplayableNode") and not node.IsA("vtkMRMLTransformNode"):
                node.CreateDefaultDisplayNodes()
        for node, state in self._states.items():
            for role in {*mrml.get_reference_roles(node, _ROLE_PREFIXES), *state.references} - {"transform"}:
                mrml.set_references(node, role, *state.references.get(role, ()))
            parents = [parent for parent in state.references.get("transform", ()) if parent.GetScene()]
            if node.IsA("vtkMRMLTransformableNode"):
                mrml.set_parent_transform(node, parents[0] if parents else None)
        for child, old_parent, new_parent in self._moved_nodes:
            if child.GetParentTransformNode() is new_parent:
                mrml.set_parent_transform(child, old_parent)
        for node in self._added_nodes:
            if node.GetScene():
                scene.RemoveNode(node)
