"""Image files as a source: a tree of them, or a list.

`base` has what the two share. `indexed` reads either in bulk for one Dataset, and `seeks` keeps the
seek indexes. `source` has ImageFolder, whose files `listing` finds, and whose tree `tree_checks`
checks. Its other members are found by `same_stem` and by `tables`, which `metadata` reads,
and `record` holds them. `files` has Files, whose arguments `columns` holds.
"""
