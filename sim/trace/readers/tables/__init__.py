"""Logs that are tables of counters."""

from sim.trace.readers.base import Reader
from sim.trace.readers.tables.usage_report import UsageReportReader
from sim.trace.readers.tables.usage_table import UsageTableReader

TABLE_READERS: tuple[type[Reader], ...] = (UsageReportReader, UsageTableReader)
