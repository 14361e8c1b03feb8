"""Tuning records: the schedule that was found fastest for one case on one kind of machine."""
