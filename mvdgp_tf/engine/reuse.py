"""Lets a model run the graphs that were traced for an earlier one of the same structure, as in cross-validation.

A graph takes the variables that it uses as hidden arguments, so another model's can be put in their places.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

_MOST_CELLS = 4_000_000
"""A kept graph holds on to its first model's variables. Beside a larger model's fit, a trace is cheap anyway."""
_MOST_GRAPHS = 24
"""Bounds the memory that kept graphs hold. The oldest goes first."""


class GraphKey(NamedTuple):
    """Everything about a model that can end up in a graph, other than the values of its variables."""

    settings: object
    """Whatever matters to every graph. It is compared with `==`."""
    variables: Mapping[str, tf.Variable]
    """By names that are the same in every model of this structure."""
    parts: Mapping[str, object]
    """Settings that matter only to a graph that uses a variable whose name starts with their key."""

    def of_used(self, names: Sequence[str]) -> object:
        """Describe what one graph depends on, beside `settings`.

        :param names: of the variables that it uses.
        :return: their dtypes and shapes, and the `parts` that they belong to, for comparing with `==`.
        """
        used = [self.variables[name] for name in names]
        kinds = tuple((variable.dtype, tuple(variable.shape)) for variable in used)
        parts = []
        for prefix, part in self.parts.items():
            if any(name.startswith(prefix) for name in names):
                parts.append(part)
        return kinds, tuple(parts)


class Graph(NamedTuple):
    """A traced function, with the variables that it is to run on."""

    function: tf.types.experimental.ConcreteFunction
    lent: Sequence[tf.Tensor] | None = None
    """Takes the place of what the function has captured."""

    @property
    def captured(self) -> Sequence[tf.Tensor]:
        """The hidden arguments. Read them anew for each call, since a strategy numbers its collectives here."""
        return self.function.captured_inputs if self.lent is None else self.lent


class _Kept(NamedTuple):
    key: object
    graph: Graph
    names: Mapping[int, str]
    """Of the variables among `graph.captured`, by place."""
    depends_on: object


_kept: deque[_Kept] = deque(maxlen=_MOST_GRAPHS)


def find(purpose: object, graph_key: GraphKey) -> Graph | None:
    """Look for a graph that another model has traced.

    :param purpose: tells the graphs of one structure apart, such as by the form of their inputs.
    :param graph_key: of the model that wants it.
    :return: the graph, with the variables of this key; or None.
    """
    key = _key(purpose, graph_key)
    for kept in list(_kept):  # a copy, since another thread may add to it
        if kept.key == key and kept.depends_on == graph_key.of_used(list(kept.names.values())):
            captured = list(kept.graph.captured)
            for place, name in kept.names.items():
                captured[place] = graph_key.variables[name].handle
            return Graph(kept.graph.function, captured)
    return None


def keep(purpose: object, graph_key: GraphKey, graph: Graph) -> None:
    """Offer a graph to later models, unless it is large or uses a variable that the key does not know.

    :param purpose: as for `find`.
    :param graph_key: of the model that traced it.
    :param graph: the graph.
    """
    name_of_handle = {id(variable.handle): name for name, variable in graph_key.variables.items()}
    names = {}
    for place, tensor in enumerate(graph.captured):
        if tensor.dtype != tf.resource:
            continue
        if id(tensor) not in name_of_handle:
            return
        names[place] = name_of_handle[id(tensor)]

    cells = sum(graph_key.variables[name].shape.num_elements() for name in names.values())
    if cells <= _MOST_CELLS:
        depends_on = graph_key.of_used(list(names.values()))
        _kept.appendleft(_Kept(_key(purpose, graph_key), graph, names, depends_on))


def _key(purpose: object, graph_key: GraphKey) -> object:
    """A graph also depends on which names stand for the same variable, and on which variables train."""
    first_names: dict[int, str] = {}
    ties = []
    for name, variable in graph_key.variables.items():
        first_name = first_names.setdefault(id(variable), name)
        ties.append((name, first_name, variable.trainable))
    return purpose, graph_key.settings, tuple(ties)
