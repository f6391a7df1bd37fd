"""Sources and runs for the tests of Repeated, Subset and Weighted."""

from itertools import compress, islice

from tests.support.blends import texts


def items(size):
    """A map-style dataset, whose keys are its numbers."""
    return [{"n": number} for number in range(size)]


def on_ranks(source, ranks, rows, state=None, steps=None, **settings):
    """For each step of an epoch, the keys of each rank's valid rows."""
    shares = []
    for rank in range(ranks):
        with texts(source, rows, rank=rank, world_size=ranks, **settings) as data:
            if state:
                data.load_state_dict(state)
            shares.append([list(compress(b.sample_keys, b.valid)) for b in islice(data, steps)])
    return list(zip(*shares, strict=True))
