"""What a sample has beside its image and its label: label maps, boxes and values.

Paired needs the decoder and the transforms, and so lies in pipeline/.
"""
