"""Wiring: what is read, and in which order.

A feed joins a source to an order and a schedule. `base` has the interface, `Feed` and its `Pass`,
and `opening` chooses the feed for what a user gives as the source. `wrappers` has what
chooses among a source's samples.
"""
