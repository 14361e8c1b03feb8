"""`fuse`: a `tf.function` that rewrites its own graph as each trace ends."""

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from vecdsl.errors import DefinitionError, concise, located
from vecdsl.tf import hooks
from vecdsl.tf.fusing.dependences import Node
from vecdsl.tf.fusing.planning import plan
from vecdsl.tf.fusing.report import Report, Verdict
from vecdsl.tf.fusing.rewriting import Rewriter, retire
from vecdsl.tf.fusing.survey import Survey

_REPORTS: "weakref.WeakKeyDictionary[tf.Graph, Report]" = weakref.WeakKeyDictionary()


class _Fused(hooks.Function):  # type: ignore[misc]
    """A `tf.function` shares its traces with XLA, which cannot compile one that has the op."""

    _for_xla: Any = None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if tf.executing_eagerly() or hooks.enclosing_xla_context() is None:
            return super().__call__(*arguments, **keywords)
        if self._for_xla is None:
            self._for_xla = tf.function(self.python_function, **hooks.settings_of(self))
        return self._for_xla(*arguments, **keywords)


@concise
def fuse(function: Callable[..., Any], input_signature: Sequence[Any] | None = None) -> Any:
    """`function` as a `tf.function`, with each supported region of its graph replaced by one op.

    It takes a Python function, a `tf.function`, a `tf.Module`, or a Keras model or layer.
    """
    if not callable(function):
        message = f"fuse takes a function or a Keras model, not {function!r:.60}."
        raise DefinitionError(located(message))
    settings: dict[str, Any] = {}
    if isinstance(function, tf.Module) and isinstance(function.__call__, hooks.Function):
        function = function.__call__
    if isinstance(function, _Fused) and input_signature is None:
        return function
    if isinstance(function, hooks.Function):
        function, settings = function.python_function, hooks.settings_of(function)
    if input_signature is not None:
        settings["input_signature"] = input_signature

    @functools.wraps(function, updated=())
    def fused(*arguments: Any, **keywords: Any) -> Any:
        if tf.config.functions_run_eagerly() or not tf.inside_function():
            return function(*arguments, **keywords)
        graph = tf.compat.v1.get_default_graph()
        first = len(graph.get_operations())
        returned = hooks.converted(function)(*arguments, **keywords)
        return _rewritten(graph, graph.get_operations()[first:], returned)

    # It looks like the user's own function, which AutoGraph would rewrite.
    hooks.unconverted(fused)
    made = _Fused(fused, getattr(function, "__name__", type(function).__name__), **settings)
    # Keras reads a function's parameters, to know whether to pass it `training` or a mask.
    made.__signature__ = inspect.signature(fused)
    return functools.update_wrapper(made, fused, updated=())


@concise
def fusion_report(function: Any, /, *arguments: Any, **keywords: Any) -> Report:
    """What `fuse` took from `function`'s graph for these arguments, and why it left the rest.

    `function` is what `fuse` gave. A tensor may be a `tf.TensorSpec`. Nothing is run.
    """
    if isinstance(function, _Fused):
        report = _REPORTS.get(function.get_concrete_function(*arguments, **keywords).graph)
        if report is not None:
            return report
    message = f"{function!r:.60} is not fused. Pass what vecdsl.tf.fuse gives, in graph mode."
    raise DefinitionError(located(message))


def _rewritten(graph: tf.Graph, nodes: Sequence[Node], returned: Any) -> Any:
    """Replace regions of `nodes`. It gives `returned`, with the new ops' results in it."""
    leaves = tf.nest.flatten(returned, expand_composites=True)

    def is_own(leaf: Any) -> bool:
        return bool(tf.is_symbolic_tensor(leaf)) and leaf.graph is graph

    survey = Survey(nodes, list(filter(is_own, leaves)), graph.internal_captures)
    (regions, refusals), rewriter = plan(survey), Rewriter(survey)
    ops: dict[Node, str] = {}
    for region, targets in regions.items():
        ops |= dict.fromkeys(region.steps, rewriter.replace(region, targets).name)
    _REPORTS[graph] = Report(
        tuple(Verdict(node.name, node.type, ops.get(node), refusals.get(node)) for node in nodes)
    )
    if not ops:
        return returned
    retire(graph, [node for node in nodes if node in ops or node not in survey.needed])
    leaves = [rewriter.replacements.get(t.name, t) if is_own(t) else t for t in leaves]
    return tf.nest.pack_sequence_as(returned, leaves, expand_composites=True)
