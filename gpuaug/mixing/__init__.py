"""MixUp and CutMix on a finished batch: what each row draws, and the blend with its soft labels.

Start at `mix`. `twins` reads timm's and torchvision's objects.
"""
