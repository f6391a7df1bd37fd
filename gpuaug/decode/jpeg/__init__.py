"""JPEG: headers, seek indexes, and cutting out a region for libjpeg or for the device.

Read jpegs.py first. From there regions.py decodes on the host, and scans.py prepares for the
device. libjpeg_check.py decides whether libjpeg is called directly.
"""
