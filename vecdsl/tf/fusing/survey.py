"""A traced graph, node by node: its translation, or why it has none."""

from collections import defaultdict
from collections.abc import Sequence

import tensorflow as tf

from vecdsl.lang.dtypes import BY_NAME
from vecdsl.tf import hooks
from vecdsl.tf.applying import OP, USES_GPU
from vecdsl.tf.fusing import arithmetic, arranging
from vecdsl.tf.fusing.dependences import Node, has_state, in_order, producers, reached, waits
from vecdsl.tf.fusing.facts import Facts
from vecdsl.tf.fusing.sizes import static
from vecdsl.tf.fusing.translation import Refusal, Translation

_RULES = arithmetic.RULES | arranging.RULES
_CONTRACTIONS = ("BatchMatMulV2", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "Einsum", "MatMul")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_CONTROL_FLOW = ("Case", "If", "While", "StatelessCase", "StatelessIf", "StatelessWhile")
_NO_TRANSLATION = {
    **dict.fromkeys(_CONTRACTIONS, "a contraction, which TensorFlow does as fast"),
    **dict.fromkeys(_CALLS, "a call of another function, whose body is not entered"),
    **dict.fromkeys(_CONTROL_FLOW, "control flow, whose body is not entered"),
    "MaxPool": "it treats NaN and infinity otherwise than the library's",
    "Const": "a constant",
    "Placeholder": "an input",
    OP: "a kernel already",
}
# The rules read these, or they only repeat the types and the number of inputs and results.
_ATTRIBUTES = frozenset(
    """
    T Tidx Tdim Tlen Tperm Tshape Index SrcT DstT Truncate N num num_split axis squeeze_dims alpha
    keep_dims data_format ksize strides padding incompatible_shape_error
    begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask
    """.split()  # noqa: SIM905
)


class Survey:
    """`nodes` were made by the function, in this order, and it returns `results`.

    `captures` stand for what it closes over. Each node is in `translations` or in `refusals`.
    """

    def __init__(
        self, nodes: Sequence[Node], results: Sequence[tf.Tensor], captures: Sequence[tf.Tensor]
    ) -> None:
        self.waits = waits(nodes)
        self.order = in_order(self.waits)
        self.facts = Facts(captures)
        self.translations: dict[Node, Translation] = {}
        self.refusals: dict[Node, str] = {}
        self.results = {each.name for each in results}
        roots = [*[each.op for each in results], *filter(has_state, nodes)]
        self.needed = reached(roots, producers)
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in filter(self.needed.__contains__, nodes):
            for each in node.inputs:
                self.readers[each.name].append(node)
        self._ordered = {each for node in nodes for each in node.control_inputs}
        self._has_gpu = not USES_GPU and bool(tf.config.get_visible_devices("GPU"))
        if obstacle := _obstacle(nodes, self.order):
            self.refusals, self.order = dict.fromkeys(nodes, obstacle), []
        for node in self.order:
            self._visit(node)

    def _visit(self, node: Node) -> None:
        translation = None
        try:
            translation = self._translated(node)
            self._check_surroundings(node, translation)
            self.translations[node] = translation
        except Refusal as refusal:
            self.refusals[node] = str(refusal)
        self.facts.learn(node, translation.shapes if translation else None)

    def _translated(self, node: Node) -> Translation:
        if node.type not in _RULES:
            otherwise = "it has state" if has_state(node) else "there is no translation for it"
            raise Refusal(_NO_TRANSLATION.get(node.type, otherwise))
        if hooks.has_own_gradient(node):
            raise Refusal("its gradient is overridden")
        if unknown := sorted(set(node.node_def.attr) - _ATTRIBUTES):
            raise Refusal(f"it has the attribute {unknown[0]}")
        for tensor in (*node.inputs, *node.outputs):
            if tensor.dtype.name not in BY_NAME:
                raise Refusal(f"a kernel cannot hold {tensor.dtype.name}")
        translation = _RULES[node.type](node, self.facts)
        declared = [static(self.facts.shape(each)) for each in node.outputs]
        if declared != list(map(static, translation.shapes)):
            raise Refusal("its shape does not follow from those of its inputs")
        return translation

    def _check_surroundings(self, node: Node, translation: Translation) -> None:
        if node not in self.needed:
            raise Refusal("nothing uses it")
        if node.control_inputs or node in self._ordered:
            raise Refusal("a control dependency orders it")
        if all(map(self.facts.is_constant, translation.operands)):
            raise Refusal("TensorFlow folds it to a constant")
        if translation.cost != "arithmetic" and not node.outputs[0].dtype.is_floating:
            raise Refusal("it only rearranges indices or masks")
        if any(0 in each.shape.as_list() for each in (*translation.operands, *node.outputs)):
            raise Refusal("a tensor is empty")
        kind = tf.DeviceSpec.from_string(node.device).device_type
        if kind != "CPU" and (self._has_gpu or kind not in (None, "GPU" if USES_GPU else None)):
            raise Refusal("it may run on a device for which the op has no kernel")


def _obstacle(nodes: Sequence[Node], order: Sequence[Node]) -> str | None:
    """Why nothing at all is taken."""
    if hooks.enclosing_xla_context() is not None:
        return "XLA compiles this graph, and fuses it itself"
    if len(order) < len(nodes) or any(node.type in ("Enter", "Switch") for node in nodes):
        return "the graph has the control flow of TensorFlow 1"
    return None
