"""Wraps methods of individual host objects without affecting their pickles and copies."""

import copy
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

# Receives the wrapped method, followed by that method's arguments.
Wrapper = Callable[..., Any]


class _WrappedMethod:
    """An instance attribute that shadows a method and calls it through its wrappers."""

    def __init__(self, owner: object, name: str) -> None:
        self.owner = owner
        self.name = name
        self.previous_attribute = vars(owner).get(name)
        self.__wrapped__ = getattr(owner, name)
        self.__doc__ = self.__wrapped__.__doc__
        self.wrappers: list[weakref.ref[Wrapper]] = []
        self.strong_references: list[Hooks] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        method = self.__wrapped__
        # The newest wrapper is innermost and gets the result first, so a second watch() takes over.
        for reference in reversed(self.wrappers):
            if wrapper := reference():
                method = partial(wrapper, method)
        return method(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy gets the unwrapped method of its own object, and loads without gpmonitor.
        return getattr, (self.owner, self.name)


class Hooks:
    """The hooks that one adapter has installed.

    Only the first wrapped object, the host, holds a strong reference to the wrappers. Another
    object, such as a sampler that many studies share, does not keep each study and monitor alive.
    """

    def __init__(self) -> None:
        self._installed: list[tuple[_WrappedMethod, Wrapper]] = []

    def wrap_method(self, owner: object, name: str, wrapper: Wrapper) -> None:
        """Route calls of `owner`'s method `name` through `wrapper`. This is idempotent."""
        method = vars(owner).get(name)
        if not isinstance(method, _WrappedMethod):
            method = vars(owner)[name] = _WrappedMethod(owner, name)
        if (method, wrapper) not in self._installed:
            if not self._installed:
                method.strong_references.append(self)
            method.wrappers.append(weakref.ref(wrapper))
            self._installed.append((method, wrapper))

    def remove_all(self) -> None:
        """Remove this object's wrappers, and restore each method that has no others."""
        while self._installed:
            method, wrapper = self._installed.pop()
            method.wrappers = [ref for ref in method.wrappers if ref() not in (None, wrapper)]
            method.strong_references = [h for h in method.strong_references if h is not self]
            attributes = vars(method.owner)
            if not method.wrappers and attributes.get(method.name) is method:
                del attributes[method.name]
                if method.previous_attribute is not None:
                    attributes[method.name] = method.previous_attribute


def copy_without_hooks[T](owner: T) -> T:
    """Return a shallow copy of `owner`, whose methods are its own."""
    result = copy.copy(owner)
    for name, value in vars(owner).items():
        if isinstance(value, _WrappedMethod):
            vars(result).pop(name, None)
    return result
