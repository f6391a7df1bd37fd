"""Stage: from an image's size and its position to what is drawn of it.

Read step.py first. The steps are in geometric/, colour/, retouch/ and policies/, and plan.py fuses
a list of them. libraries/ reads other libraries' pipelines as such lists.
"""
