"""Questions about a trace: functions from a Trace to a result, with no printing."""
