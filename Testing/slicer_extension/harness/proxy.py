"""Makes PyQt5 objects behave like PythonQt's, and refuses whatever PythonQt would refuse or silently ignore."""

import functools
import inspect

from PyQt5 import QtCore

_TYPES = {"bool": (bool,), "int": (int,), "double": (int, float), "QString": (str,)}
_WRAPPED_METHODS = {"addItems", "itemText", "addWidget", "layout", "children", "setSingleShot"}
"""Not slots, but among PythonQt's generated wrappers."""


def wrap(value):
    if isinstance(value, list):
        return tuple(map(wrap, value))
    return Proxy(value) if isinstance(value, QtCore.QObject) else value


def unwrap(value):
    return object.__getattribute__(value, "_object") if isinstance(value, Proxy) else value


@functools.cache
def _list_method_names(qt_class):
    meta = qt_class.staticMetaObject
    methods = map(meta.method, range(meta.methodCount()))
    slots = {bytes(method.name()).decode() for method in methods if method.methodType() == method.Slot}
    return {*slots, *_WRAPPED_METHODS, *getattr(qt_class, "METHODS", ())}


class Proxy:
    def __init__(self, qobject):
        object.__setattr__(self, "_object", qobject)

    def __getattr__(self, name):
        target = unwrap(self)
        name = "objectName" if name == "name" else name
        meta = target.metaObject()
        if meta.indexOfProperty(name) >= 0:
            return wrap(target.property(name))
        if name not in _list_method_names(type(target)):
            raise AttributeError(f"{meta.className()} has no attribute {name!r} in PythonQt")
        method = getattr(target, name)
        return lambda *arguments: wrap(method(*map(unwrap, arguments)))

    def __setattr__(self, name, value):
        meta = unwrap(self).metaObject()
        meta_property = meta.property(meta.indexOfProperty(name))
        # PythonQt hides this property of QTimer behind the static method of the same name.
        if not meta_property.isWritable() or name == "singleShot":
            raise AttributeError(f"{meta.className()} has no writable property {name!r}")
        if type(value) not in _TYPES.get(meta_property.typeName(), (type(value),)):
            raise TypeError(f"{name} is a {meta_property.typeName()}, not {value!r}")
        unwrap(self).setProperty(name, value)

    def connect(self, signature, slot):
        target = unwrap(self)
        if signature not in getattr(target, "SIGNALS", ()) and target.metaObject().indexOfSignal(signature) < 0:
            raise ValueError(f"{target.metaObject().className()} has no signal {signature}")
        name, _, types = signature.rstrip(")").partition("(")
        count = len(types.split(",")) if types else 0
        if inspect.isfunction(slot) or inspect.ismethod(slot):
            parameters = inspect.signature(slot).parameters.values()
            if all(parameter.kind != parameter.VAR_POSITIONAL for parameter in parameters):
                count = min(count, len(parameters))
        getattr(target, name).connect(lambda *arguments: slot(*arguments[:count]))
        return True
