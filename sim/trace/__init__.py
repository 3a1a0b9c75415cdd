"""Turns logs of any format into a Trace: columns per request and one prefix tree."""
