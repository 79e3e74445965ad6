"""Lets a model run the graphs that were traced for an earlier one of the same structure, as in cross-validation.

A graph takes the variables that it uses as hidden arguments, so another model's can be put in their places.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

_MOST_CELLS = 4_000_000
"""A kept graph holds on to its first model's variables. Beside a larger model's fit, a trace is cheap anyway."""


class Structure(NamedTuple):
    """Everything about a model that can end up in a graph, other than the values of its variables."""

    settings: object
    variables: Mapping[str, tf.Variable]
    parts: Mapping[str, object]
    """Settings that matter only to a graph that uses a variable whose name starts with their key."""

    def of_used(self, names: Sequence[str]) -> object:
        """What a graph that uses these variables depends on."""
        used = [self.variables[name] for name in names]
        parts = [part for prefix, part in self.parts.items() if any(name.startswith(prefix) for name in names)]
        return tuple((variable.dtype, tuple(variable.shape)) for variable in used), tuple(parts)


class Graph(NamedTuple):
    function: Any
    lent: Sequence[tf.Tensor] | None = None
    """Takes the place of what the function has captured."""

    @property
    def captured(self) -> Sequence[tf.Tensor]:
        """Read anew for each call, since a strategy numbers its collectives here."""
        return self.function.captured_inputs if self.lent is None else self.lent


class _Kept(NamedTuple):
    key: object
    graph: Graph
    names: Mapping[int, str]
    """Of the variables among `graph.captured`, by place."""
    depends_on: object


_kept: deque[_Kept] = deque(maxlen=24)


def find(purpose: object, structure: Structure) -> Graph | None:
    """A kept graph, with this structure's variables."""
    key = _key(purpose, structure)
    for kept in list(_kept):
        if kept.key == key and kept.depends_on == structure.of_used(list(kept.names.values())):
            own = {place: structure.variables[name].handle for place, name in kept.names.items()}
            return Graph(kept.graph.function, [own.get(*pair) for pair in enumerate(kept.graph.captured)])
    return None


def keep(purpose: object, structure: Structure, graph: Graph) -> None:
    """Unless it uses a variable that the structure does not know."""
    known = {id(variable.handle): name for name, variable in structure.variables.items()}
    handles = {place: id(tensor) for place, tensor in enumerate(graph.captured) if tensor.dtype == tf.resource}
    if set(handles.values()) <= set(known):
        names = {place: known[handle] for place, handle in handles.items()}
        if sum(structure.variables[name].shape.num_elements() for name in names.values()) <= _MOST_CELLS:
            _kept.appendleft(_Kept(_key(purpose, structure), graph, names, structure.of_used(list(names.values()))))


def _key(purpose: object, structure: Structure) -> object:
    first = {id(variable): name for name, variable in reversed(list(structure.variables.items()))}
    ties = [(name, first[id(variable)], variable.trainable) for name, variable in structure.variables.items()]
    return purpose, structure.settings, tuple(ties)
