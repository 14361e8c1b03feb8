"""Search for a faster schedule, and keep it as a record that later calls use."""

from vecdsl.jit.records.record import Record
from vecdsl.tuning.entry import tune
from vecdsl.tuning.result import Trial, Tuned
from vecdsl.tuning.shipping import export_records, import_records, records

__all__ = ["Record", "Trial", "Tuned", "export_records", "import_records", "records", "tune"]
