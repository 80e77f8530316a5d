"""Turn classifier predictions into a report that a manager understands."""

from reportgen.errors import InputError, OptionError, ReportgenError, SendError, WriteError

# Lazy, so that --help and the chart workers never import pandas.
lazy from reportgen.api import Report, build

__version__ = "2.0.0"
__all__ = ["InputError", "OptionError", "Report", "ReportgenError", "SendError", "WriteError", "build"]
