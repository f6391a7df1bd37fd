"""Stage: from an image's size and its position to what is drawn of it.

Read step.py first. The steps are in geometric/, colour/, retouch/ and policies/, and plan.py fuses
a list of them. from_torchvision.py reads torchvision's and timm's pipelines as such lists.
"""
