"""Wiring: what is read, and in which order.

A feed joins a source to an order and a schedule. `base` has the interface, `Feed` and its `Pass`,
and `plain` the feed on which `resampled`, `blends` and `buckets` build. `opening` chooses the feed
for what a user gives as the source, which may be one of the `wrappers`, or come from a file in
`formats`.
"""
