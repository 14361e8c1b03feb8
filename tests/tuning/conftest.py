from tuning.isolation import apart  # noqa: F401 (a fixture)
