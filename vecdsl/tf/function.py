"""`op`: a kernel as a function on TensorFlow's tensors."""

import functools
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from vecdsl.errors import DefinitionError, concise, located
from vecdsl.jit.arguments import Example
from vecdsl.jit.constants import Constants, frozen
from vecdsl.jit.kernel import Kernel
from vecdsl.tf import hooks
from vecdsl.tf.applying import apply
from vecdsl.tf.arguments import Argument, converted, example_of, inputs_of, key_of, reporting
from vecdsl.tf.program import KEPT, Program


def checked(kernel: object) -> Kernel:
    if not isinstance(kernel, Kernel):
        message = f"expected a kernel, not {kernel!r:.60}. Decorate it with @vd.kernel."
        raise DefinitionError(located(message))
    return kernel


class Tracer:
    """The programs of one kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.definition = checked(kernel)._definition
        schedules = kernel._schedules
        self._wrap = functools.lru_cache(KEPT)(lambda algorithm: Program(algorithm, schedules))
        self._seen: Callable[[Hashable, Constants], list[Program]]
        self._seen = functools.lru_cache(KEPT)(lambda arguments, constants: [])

    def trace(self, examples: Sequence[Example], constants: Constants) -> Program:
        with tf.GradientTape() as tape:
            algorithm = self.definition.algorithm(examples, constants, differentiable=True)
        if tape.watched_variables():
            message = (
                f"the kernel {algorithm.name!r} closes over a variable, whose present value is now "
                "a constant that gets no gradient. Pass the variable as an argument."
            )
            warnings.warn(located(message), stacklevel=1)
        return self._wrap(algorithm)

    def program(self, arguments: Sequence[Argument], values: Mapping[str, Any]) -> Program:
        """The same for a call's own arguments, which is quick if such a call has been seen."""
        constants = frozen(values)
        seen = self._seen((self.definition.gradient, key_of(arguments)), constants)
        if not seen:
            seen.append(self.trace(list(map(example_of, arguments)), constants))
        return seen[0]


def run(program: Program, arguments: Sequence[Argument]) -> Any:
    """One tensor or a tuple, as the kernel returns."""
    results = apply(program, inputs_of(arguments))
    return tuple(results) if program.algorithm.returns_tuple else results[0]


@concise
def op(kernel: Kernel) -> Callable[..., Any]:
    """`kernel` as a function on tensors, backed by a registered op that has gradients.

    It takes tensors, variables and arrays, Python numbers, None, and keyword constants.
    """
    tracer = Tracer(kernel)

    @concise
    def call(*values: Any, **keywords: Any) -> Any:
        with reporting():
            values, constants = tracer.definition.bind(values, keywords)
            arguments = [converted(value) for value in values]
            return run(tracer.program(arguments, constants), arguments)

    # It is about to look like the user's own function, which AutoGraph would rewrite.
    hooks.unconverted(call)
    return functools.update_wrapper(call, tracer.definition.function, updated=())
