"""`KernelLayer`: a kernel as a Keras layer."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from vecdsl.errors import DefinitionError, FormatError, ShapeError, TargetError, concise, located
from vecdsl.jit.kernel import Kernel
from vecdsl.lang.verify import MOST_AXES
from vecdsl.tf import hooks, recording
from vecdsl.tf.arguments import converted, reporting
from vecdsl.tf.binding import Binding, binding_of
from vecdsl.tf.function import checked, run
from vecdsl.tf.recording import Recording, Source

WeightShape: TypeAlias = int | Sequence[int] | Callable[..., int | Sequence[int]]

VERSION = 1

_OPTIONS = {
    "initializers": keras.initializers,
    "regularizers": keras.regularizers,
    "constraints": keras.constraints,
}


@dataclasses.dataclass
class _Parts:
    """Kept apart from the layer, since Keras and TensorFlow rewrap its lists and dicts."""

    kernel: Source | Recording
    binding: Binding
    shapes: dict[str, Any]
    options: dict[str, dict[str, Any]]


@keras.saving.register_keras_serializable("vecdsl")
class KernelLayer(keras.layers.Layer):  # type: ignore[misc]
    """A layer that runs `kernel`. Parameters named in `weights` are trained; the others are inputs.

    A weight's shape may be a function with one parameter for each input's shape. `initializers`
    (by default Glorot's), `regularizers` and `constraints` take what Keras does, by weight.
    `constants` are the kernel's keyword constants. One named `training` is filled in by Keras.
    """

    def __init__(
        self,
        kernel: Kernel,
        weights: Mapping[str, WeightShape] | None = None,
        initializers: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        regularizers: Mapping[str, Any] | None = None,
        constraints: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> None:
        if keras.backend.backend() != "tensorflow":
            message = "a KernelLayer needs Keras to use TensorFlow. Set KERAS_BACKEND=tensorflow."
            raise TargetError(located(message))
        super().__init__(**keywords)
        shapes, constants = dict(weights or {}), constants or {}
        saved: Any = kernel
        if isinstance(saved, _Parts):
            source, binding = saved.kernel, saved.binding
        else:
            binding = binding_of(checked(kernel)._definition.function, shapes, constants)
            source = Source(kernel, {n: v for n, v in constants.items() if n not in binding.values})
        given = zip(_OPTIONS, (initializers, regularizers, constraints), strict=True)
        options = {kind: _resolved(kind, each or {}, shapes) for kind, each in given}
        self._parts = _Parts(source, binding, shapes, options)
        self.named_weights: dict[str, keras.Variable] = {}
        # With a GPU, Keras turns XLA on by default and compiles for the GPU.
        self.supports_jit = not tf.config.get_visible_devices("GPU")

    @concise
    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        """Several inputs may be given as a list, as a dict by name, or one by one."""
        return super().__call__(*([list(inputs)] if len(inputs) > 1 else inputs), **keywords)

    def build(self, input_shape: Any) -> None:
        """Make the weights, for inputs of this shape or these shapes."""
        is_one = all(isinstance(extent, int | None) for extent in input_shape)
        parts, input_shapes = self._parts, [input_shape] if is_one else self._listed(input_shape)
        for name, shape in parts.shapes.items():
            parts.shapes[name] = _extents(name, shape(*input_shapes) if callable(shape) else shape)
            options = {
                kind[:-1]: each[name] for kind, each in parts.options.items() if name in each
            }
            options.setdefault("initializer", "glorot_uniform")
            self.named_weights[name] = self.add_weight(
                name=name, shape=parts.shapes[name], **options
            )

    @hooks.unconverted  # type: ignore[untyped-decorator]
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Run the kernel on the inputs and the weights."""
        with reporting():
            if tf.is_tensor(training):
                message = "`training` is a compile-time constant. Pass a Python bool, not a tensor."
                raise DefinitionError(located(message))
            inputs, training = self._listed(inputs), bool(training)
            values, batched = self._parts.binding.arguments(inputs, self.named_weights, training)
            arguments = [converted(value) for value in values]
            return run(self._parts.kernel.program(arguments, batched, training), arguments)

    def compute_output_shape(self, input_shape: Any) -> Any:
        """For inputs of the compute dtype. Keras's wrappers, such as TimeDistributed, ask this."""
        if not self.built:
            self.build(input_shape)
        inputs = keras.tree.map_shape_structure(self._placeholder, input_shape)
        return keras.tree.map_structure(lambda each: each.shape, self.compute_output_spec(inputs))

    def compute_output_spec(self, inputs: Any, **keywords: Any) -> Any:
        """By a trace, since a kernel's results need not have the compute dtype."""
        specs = keras.tree.map_structure(_spec, inputs)
        traced = tf.function(lambda inputs: self.call(inputs, **keywords), autograph=False)
        return keras.tree.map_structure(
            lambda each: keras.KerasTensor(each.shape.as_list(), each.dtype.name),
            traced.get_concrete_function(specs).structured_outputs,
        )

    @concise
    def get_config(self) -> dict[str, Any]:
        """The layer as data, with the traces of the calls so far in place of the function."""
        parts = self._parts
        if not (traces := parts.kernel.traces()):
            message = (
                f"the layer {self.name!r} is saved as its traces, and has none. Call it first."
            )
            raise DefinitionError(located(message))
        options = {
            kind: {name: _OPTIONS[kind].serialize(option) for name, option in each.items()}
            for kind, each in parts.options.items()
        }
        own = {
            "version": VERSION,
            "binding": dataclasses.asdict(parts.binding),
            "weights": [[name, list(shape)] for name, shape in parts.shapes.items()],
            "traces": recording.encode(traces),
            "autocast": self.autocast,
            "supports_masking": self.supports_masking,
        }
        return {**super().get_config(), **own, **options}

    @classmethod
    @concise
    def from_config(cls, config: Mapping[str, Any]) -> "KernelLayer":
        """The layer that `get_config` described. It needs none of the kernel's source."""
        keywords = dict(config)
        match [keywords.pop(name, None) for name in ("version", "binding", "weights", "traces")]:
            case [int(version), *_] if version > VERSION:
                cause = (
                    f"it has format version {version}, and this release of vecdsl reads up to "
                    f"{VERSION}. Upgrade vecdsl."
                )
            case [
                1,
                {"parameters": list(a), "values": dict(b), "defaults": dict(c), "takes_more": d},
                list(weights),
                traces,
            ] if (
                _is_sound(binding := Binding(a, b, c, bool(d)), weights, keywords)
                and (recorded := recording.decode(traces)).traces()
            ):
                saved = _Parts(recorded, binding, {}, {})
                masks = keywords.pop("supports_masking", False)
                layer = cls._restored(saved, dict(weights), keywords)
                layer.supports_masking |= bool(masks)
                return layer
            case _:
                cause = "its configuration is damaged."
        raise FormatError(located(f"cannot load a KernelLayer: {cause}"))

    @classmethod
    def _restored(cls, saved: Any, weights: Any, keywords: dict[str, Any]) -> "KernelLayer":
        """A subclass that saves the arguments of its own `__init__` is made again from those."""
        if (
            cls.__init__ is not KernelLayer.__init__
            and cls.get_config is not KernelLayer.get_config
        ):
            ours = (*_OPTIONS, "autocast")
            return cls(**{name: each for name, each in keywords.items() if name not in ours})
        layer: KernelLayer = cls.__new__(cls)
        try:
            KernelLayer.__init__(layer, saved, weights, **keywords)
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"Keras cannot restore its configuration. {error}"
            raise FormatError(located(f"cannot load a KernelLayer: {cause}")) from error
        return layer

    def _listed(self, inputs: Any) -> Sequence[Any]:
        if isinstance(inputs, Mapping):
            return self._parts.binding.in_order(inputs, self._parts.shapes)
        return inputs if isinstance(inputs, list | tuple) else [inputs]

    def _placeholder(self, shape: Sequence[int | None]) -> Any:
        return keras.KerasTensor(shape, self.compute_dtype)


def _is_sound(binding: Binding, weights: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether the parts of a saved configuration have their types, and agree about names."""
    parameters, numbers = binding.parameters, [*binding.values.items(), *binding.defaults.items()]
    names = [each[0] for each in weights if _is_weight(each)]
    options = [keywords.get(kind, {}) for kind in _OPTIONS]
    return (
        all(isinstance(each, str) and each.isidentifier() for each in parameters)
        and len(set(parameters)) == len(parameters)
        and all(name in parameters and isinstance(n, int | float | None) for name, n in numbers)
        and len(set(names).intersection(parameters) - binding.values.keys()) == len(weights)
        and all(isinstance(each, dict) and each.keys() <= set(names) for each in options)
    )


def _is_weight(saved: object) -> bool:
    match saved:
        case [str(), [*shape]] if len(shape) <= MOST_AXES:
            return all(type(n) is int and 0 <= n < 2**63 for n in shape)
    return False


def _spec(symbol: Any) -> Any:
    return None if symbol is None else tf.TensorSpec(symbol.shape, symbol.dtype)


def _resolved(kind: str, given: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, Any]:
    for name in given.keys() - shapes.keys():
        message = f"`{kind}` names {name!r}, but the weights are ({', '.join(shapes)})."
        raise DefinitionError(located(message))
    return {name: _OPTIONS[kind].get(each) for name, each in given.items() if each is not None}


def _extents(name: str, shape: Any) -> tuple[int, ...]:
    known = tf.TensorShape(shape)
    if not known.is_fully_defined():
        raise ShapeError(located(f"the weight {name!r} needs known sizes, but has shape {shape}."))
    return tuple(known.as_list())
