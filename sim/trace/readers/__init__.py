"""One module per log format. A new format is one file and one line here."""

from sim.trace.readers.base import Reader
from sim.trace.readers.mooncake import MooncakeReader
from sim.trace.readers.native import NativeReader
from sim.trace.readers.request_log import RequestLogReader

# The first to recognise a file reads it.
READERS: tuple[type[Reader], ...] = (
    NativeReader,
    MooncakeReader,
    RequestLogReader,
)
