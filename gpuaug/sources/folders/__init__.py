"""Image files as a source: a tree of them, or a list.

`base` has what the two share. `indexed` reads either in bulk for one Dataset, and `seeks` keeps the
seek indexes. `source` has ImageFolder, whose files `listing` finds, and whose tree `tree_checks`
checks. `tree` has its other members, which `same_stem` and `tables` find, `metadata` reads and
`record` holds. `labels` takes or checks labels from those. `files` has Files, whose
arguments `columns` holds.
"""
