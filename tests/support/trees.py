"""Builds folders of image files for tests."""

from tests.support.shards import encode, picture

AWKWARD = [
    "10/a.jpg",
    "9/B.JPEG",
    "9/a.v2.final.jpg",
    "Zebra/a.jpg",
    "Zebra/a.png",
    "ant/deep/er/x.PNG",
    "ant/deep-sea/x.jpg",
    "ant/z.jpg",
    "crème brûlée/süß 猫.jpg",
    f"crème brûlée/{'long ' * 30}.bmp",
]


def tree(root, names):
    for seed, name in enumerate(names):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        format = {".png": "PNG", ".bmp": "BMP"}.get(path.suffix.lower(), "JPEG")
        path.write_bytes(encode(picture(seed), format))
    return root
