"""Photos of mixed shapes, kohya's rule written plainly, and bucketed batches without pixels."""

from itertools import islice

import numpy as np

import gpuaug
from tests.support.shards import encode, picture, tar, write

BUCKETS = [(32, 16), (24, 24), (16, 32), (8, 48)]
SHAPES = np.array([(40, 22), (30, 30), (31, 29), (20, 44), (25, 28), (21, 39), (9, 50)])


def shapes(count, seed=0):
    chances = np.array([4, 6, 3, 3, 2, 2, 1]) / 21
    return SHAPES[np.random.default_rng(seed).choice(len(SHAPES), count, p=chances)]


def nearest(size, buckets=BUCKETS):
    height, width = map(int, size)
    if (height, width) in buckets:
        return height, width
    return min(buckets, key=lambda bucket: abs(bucket[1] / bucket[0] - width / height))


def photos(sizes):
    made = {size: encode(picture(0, *size)) for size in set(map(tuple, sizes.tolist()))}
    return [made[size] for size in map(tuple, sizes.tolist())]


def shaped_shards(folder, sizes, shards=1, first=0):
    """A sample's key and label are its number."""
    images = photos(sizes)
    paths = []
    for shard, numbers in enumerate(np.array_split(range(len(sizes)), shards)):
        members = []
        for n in numbers.tolist():
            members += (f"{first + n}.cls", b"%d" % (first + n)), (f"{first + n}.jpg", images[n])
        paths.append(write(folder / f"train-{first + shard:04d}.tar", tar(members)))
    return paths


def counted(count):
    """A source that is never read."""
    return gpuaug.InMemory([b"-"] * count)


def dataset(source, batch_size=4, **settings):
    quick = {"transform": [gpuaug.CropToBucket()], "device": "cpu", "threads": 1, "seed": 0}
    return gpuaug.Dataset(source, batch_size, **(quick | settings))


def assigned(data, steps=None):
    """(bucket, sample numbers) of the next batches, which are passed over and not loaded."""
    found = []
    while not found or len(found) < (steps or 0):
        feed = data._feed
        batches = feed._assign(feed.schedule(), data._cursor)
        for assignment in islice(batches, steps and steps - len(found)):
            found.append((assignment.bucket, assignment.numbers))
            data._cursor = assignment.global_batch.after
    return found


def on_ranks(source, batch_size, world_size, state=None, steps=None, **settings):
    """The global batches of all ranks, who must agree on each shape, and their state after."""
    ranks = [
        dataset(source, batch_size, rank=rank, world_size=world_size, **settings)
        for rank in range(world_size)
    ]
    for data in ranks if state else ():
        data.load_state_dict(state)
    batches = []
    for shares in zip(*(assigned(data, steps) for data in ranks), strict=True):
        (bucket,) = {bucket for bucket, _ in shares}
        batches.append((bucket, [number for _, numbers in shares for number in numbers]))
    assert all(data.state_dict() == ranks[0].state_dict() for data in ranks)
    return batches, ranks[0].state_dict()


def numbers(batches):
    return [number for _, own in batches for number in own]
