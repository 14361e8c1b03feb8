"""Find the op's nodes in a SavedModel, with what its graphs know of their inputs' shapes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from vecdsl.errors import FormatError, TargetError, located
from vecdsl.tf import hooks, xla
from vecdsl.tf.applying import OP


class SavedNode(NamedTuple):
    """A program's text, and a `tf.TensorShape` for each input."""

    text: bytes
    shapes: tuple[tf.TensorShape, ...]


def saved_nodes(directory: str | os.PathLike[str]) -> Iterator[SavedNode]:
    """Only the file of graphs is read: the model is not loaded, and nothing of it runs."""
    path = Path(directory, tf.saved_model.SAVED_MODEL_FILENAME_PB)
    if not path.is_file():
        way_out = "Pass the directory that tf.saved_model.save or a Keras model's export wrote."
        raise FileNotFoundError(located(f"there is no file {str(path)!r}.\n  {way_out}"))
    try:
        graphs = [each.graph_def for each in SavedModel.FromString(path.read_bytes()).meta_graphs]
    except DecodeError:
        raise FormatError(located(f"{str(path)!r} is damaged. Save the model again.")) from None
    for graph in graphs:
        yield from _among(graph.node, {})
        for function in graph.library.function:
            names = [each.name for each in function.signature.input_arg]
            shapes = _shapes(function, "_input_shapes")
            yield from _among(function.node_def, dict(zip(names, shapes, strict=False)))


def _among(nodes: Sequence[Any], arguments: Mapping[str, Any]) -> Iterator[SavedNode]:
    by_name = {node.name: node for node in nodes}
    for node in nodes:
        if node.op == xla.OP and xla.program_in(node.attr["module"].s) is not None:
            cause = "the model calls a kernel under jit_compile=True, which cannot be exported"
            raise TargetError(located(f"{cause}.\n  Save it with jit_compile=False."))
        if node.op == OP:
            inputs = [name for name in node.input if not name.startswith("^")]
            shapes = [arguments.get(name) or _result_shape(name, by_name) for name in inputs]
            yield SavedNode(node.attr["program"].s, tuple(map(tf.TensorShape, shapes)))


def _result_shape(reference: str, nodes: Mapping[str, Any]) -> Any:
    """A graph refers to a result as `node` or `node:1`, and a function as `node:output:1`."""
    name, *path = reference.split(":")
    if name not in nodes:
        return None
    node, position = nodes[name], int(path[-1]) if path and path[-1].isdecimal() else 0
    if len(path) == 2:
        definition = hooks.op_definition(node.op)
        for output in definition.output_arg if definition else ():
            if output.name == path[0]:
                break
            if output.number_attr or output.type_list_attr:
                return None
            position += 1
        else:
            return None
    shapes = _shapes(node, "_output_shapes")
    return shapes[position] if position < len(shapes) else None


def _shapes(owner: Any, attribute: str) -> Sequence[Any]:
    return list(owner.attr[attribute].list.shape) if attribute in owner.attr else []
