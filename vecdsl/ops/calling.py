"""`@op`: a kernel that takes its arguments as TensorFlow's functions do.

An op's function is an ordinary kernel's, with its tensors first and its options keyword-only. A
call may also give the options by position, and as lists.

    def softmax(logits, *, axis=None)        softmax(x, 0) is softmax(x, axis=0)
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import vecdsl as vd
from vecdsl.errors import concise, located
from vecdsl.jit.definition import Definition
from vecdsl.jit.kernel import Schedules
from vecdsl.ops.axes import known
from vecdsl.ops.options import refuse

Function: TypeAlias = Callable[..., Any]
Call: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
Rewrite: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Call]

_IN_OP = "\n  In ops."


class Op(vd.Kernel):
    """A kernel of the library."""

    __name__: str

    @concise
    def __call__(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        # A kernel takes a call with no keywords to have the default constants.
        arguments, keywords = self._definition.bind(arguments, keywords)
        return super().__call__(*arguments, out=out, **keywords)

    def with_schedule(self, schedule: vd.Schedule, gradient: vd.Schedule | None = None) -> "Op":
        return _as_op(super().with_schedule(schedule, gradient))

    def on(self, target: str) -> "Op":
        return _as_op(super().on(target))

    def __reduce__(self) -> str | tuple[Any, ...]:
        plain = vd.Kernel(self._definition, self._schedules, self._target)
        by_name = super().__reduce__()
        return by_name if isinstance(by_name, str) else (_as_op, (plain,))


def _as_op(kernel: vd.Kernel) -> Op:
    return Op(kernel._definition, kernel._schedules, kernel._target)


def op(function: Function, order: Sequence[str] = (), rewrite: Rewrite | None = None) -> Op:
    """`function` as an op.

    `order` names the first parameters of a call, if an option comes before a tensor there.
    `rewrite` changes a call before it is bound, and must leave one that is bound as it is.
    """
    definition = _Definition(_naming_arguments(function), order, rewrite)
    return Op(definition, {"cpu": Schedules(vd.Schedule())})


def op_with(*, order: Sequence[str] = (), rewrite: Rewrite | None = None) -> Callable[..., Op]:
    return functools.partial(op, order=order, rewrite=rewrite)


def listed(parameter: str, *options: str) -> Rewrite:
    """For a function of `*parameter`, whose tensors a call gives as one list, before `options`."""

    def rewrite(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        keywords = dict(keywords)
        if not arguments and parameter in keywords:
            arguments = (keywords.pop(parameter),)
        rest = arguments[1:]
        is_one_list = arguments and isinstance(arguments[0], list | tuple)
        if not is_one_list or len(rest) > len(set(options) - keywords.keys()):
            return arguments, keywords
        if any(each is None for each in arguments[0]):
            refuse(parameter, "a list of tensors only", None)
        tensors = tuple(map(_as_array, arguments[0]))
        by_position = dict(zip(options, rest, strict=False))
        return (*tensors, None) if len(tensors) == 1 else tensors, by_position | keywords

    return rewrite


def unlisted(parameter: str, given: Sequence[Any]) -> list[vd.Tensor]:
    """The tensors that `listed` put in a row.

    A None follows the only one of a list, since TensorFlow reads a bare tensor as a list of rows.
    """
    tensors = [each for each in given if each is not None]
    if len(given) < 2 or not tensors:
        refuse(parameter, "a list of at least one tensor", given[0] if given else [])
    return tensors


def _as_array(tensor: Any) -> Any:
    return np.asarray(tensor) if isinstance(tensor, list | tuple) else tensor


class _Definition(Definition):
    def __init__(self, function: Function, order: Sequence[str], rewrite: Rewrite | None) -> None:
        super().__init__(function)
        parameters = inspect.signature(function).parameters.values()
        # Errors quote the signature, which annotations would make several lines long.
        self._signature = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        self._rewrite = rewrite
        self._options = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
        self._tensors = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        self._is_variadic = any(p.kind == p.VAR_POSITIONAL for p in parameters)
        self._early = {name for name in order if name in self._options}
        later = [] if self._is_variadic else [*self._tensors, *self._options]
        self._order = list(dict.fromkeys([*order, *later]))

    def bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        if self._rewrite is not None:
            arguments, keywords = self._rewrite(arguments, keywords)
        if self._early or len(arguments) > len(self._tensors):
            arguments, keywords = self._options_by_name(arguments, keywords)
        keywords = {
            name: _hashable(name, value) if name in self._options else value
            for name, value in keywords.items()
            if name != "name"
        }
        return super().bind(arguments, keywords)

    def _options_by_name(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        # With all the early options named, as by a `vjp`, the tensors follow each other directly.
        skipped = self._early if self._early <= keywords.keys() else ()
        names = [name for name in self._order if name not in skipped]
        given = dict(zip(names, arguments, strict=False))
        if twice := given.keys() & keywords.keys():
            message = f"{self.name} got `{min(twice)}` both by position and by name."
            raise vd.DefinitionError(located(message))
        if len(arguments) > len(names) and not self._is_variadic:
            message = f"{self.name} takes ({', '.join(self._order)}), but got more arguments."
            raise vd.DefinitionError(located(message))
        tensors = [given.pop(name) for name in self._tensors if name in given]
        return (*tensors, *arguments[len(names) :]), given | keywords


def _hashable(name: str, option: Any) -> Any:
    if option is None or isinstance(option, int | str | type | vd.Tensor):
        return option
    if hasattr(option, "__array__"):
        try:
            return _hashable(name, np.asarray(option).tolist())
        except NotImplementedError:
            refuse(name, "a constant, or inside a kernel a size", option)
    if isinstance(option, set | frozenset):
        refuse(name, "a list or a tuple, which has an order", option)
    if isinstance(option, Iterable) and not isinstance(option, Mapping):
        return tuple([_hashable(name, each) for each in option])
    return option


def _naming_arguments(function: Function) -> Function:
    """`function`, whose errors end with the outermost op that was called, and its tensors."""

    @functools.wraps(function)
    def traced(*tensors: vd.Tensor | None, **options: Any) -> Any:
        call = inspect.signature(function).bind(*tensors, **options).arguments
        try:
            for name, parameter in inspect.signature(function).parameters.items():
                if parameter.annotation is vd.Tensor and call.get(name, ()) is None:
                    raise vd.DefinitionError(located(f"`{name}` must be a tensor, not None."))
            return function(*tensors, **options)
        except vd.Error as error:
            shown = [f"{k}={_described(v)}" for k, v in call.items() if k not in options]
            cause = str(error).partition(_IN_OP)[0]
            error.args = (f"{cause}{_IN_OP}{function.__name__}({', '.join(shown)}).",)
            raise

    return traced


def _described(argument: Any) -> str:
    if isinstance(argument, tuple):
        return f"[{', '.join(_described(each) for each in argument if each is not None)}]"
    if argument is None:
        return "None"
    try:
        return f"{argument.dtype}{list(map(known, argument.shape))}"
    except vd.DefinitionError:
        return f"{argument.dtype} with no shape"
