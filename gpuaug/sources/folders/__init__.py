"""Image files as a source: a tree of them, or a list.

`base` has what the two share, and `record` one sample. `indexed` reads either in bulk for one
Dataset, and `seeks` keeps the seek indexes. `source` has ImageFolder, whose files `listing` finds,
and whose tree `split_folders` and `tree_checks` check. `files` has Files, whose arguments
`columns`, `paths` and `labels` check and hold.
"""
