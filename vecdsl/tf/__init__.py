"""Kernels in TensorFlow and Keras. Importing this registers the op, which saved models need."""

from vecdsl.tf import hooks as _hooks  # noqa: F401 (first, to explain a missing TensorFlow)
from vecdsl.tf.exporting import export
from vecdsl.tf.function import op
from vecdsl.tf.fusing.function import fuse, fusion_report
from vecdsl.tf.layer import KernelLayer
from vecdsl.tf.registration import register

__all__ = ["KernelLayer", "export", "fuse", "fusion_report", "op"]

register()
