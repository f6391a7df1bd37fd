"""JPEG: headers, seek indexes, and cutting out a region for libjpeg or for the device."""
