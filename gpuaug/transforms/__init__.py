"""Stage: from an image's size and its position to what is drawn of it.

Read step.py first. Each step has a file in geometric/ or colour/, and plan.py fuses a list of
them. from_torchvision.py reads torchvision's and timm's pipelines as such lists.
"""
