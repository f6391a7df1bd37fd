"""The steps that change the resized pixels.

Read base.py first, then solarize.py for a short step. recolouring.py joins the steps of one view.
"""
