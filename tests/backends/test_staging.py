"""Check 3: streams, events and slots on a simulated GPU, and on a real one where there is one."""

import threading

import pytest
import torch

import gpuaug
from gpuaug.backends.gpu import backend, staging
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Box
from gpuaug.pipeline import decode_choice, jpeg_self_test
from tests.conftest import GPU
from tests.support import jpegs
from tests.support.mutants import plant
from tests.support.references import assert_same
from tests.support.shards import load, picture

pytestmark = pytest.mark.kernel
simulated = pytest.mark.skipif(GPU, reason="the simulator needs the interpreter")
real_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")

CROP = [gpuaug.RandomResizedCrop(48), gpuaug.RandomHorizontalFlip()]
BOX = Box(1, 2, 9, 11)
WRONG = "values differ|out of bounds"  # What a kernel does with the wrong bytes.


def epoch(source, **settings):
    return list(load(source, 3, **({"transform": CROP, "threads": 3} | settings)))


def simulate(monkeypatch, source, **settings):
    """Run an epoch on the simulated GPU, and compare it with one that has no streams."""
    from tests.support.simulator import SimulatedGpu

    plain = {"slot_bytes": None, "decode_on": "host"}
    expected = epoch(source, **({"backend": "triton"} | settings | plain))
    with SimulatedGpu(monkeypatch) as gpu:
        batches = epoch(source, device="cuda", **settings)
    assert not gpu.compute.done, "the host waited for the compute stream"
    gpu.compute.run()
    assert_same(batches, expected)
    assert gpu.threads == {threading.main_thread()}
    return gpu


def test_an_odd_number_of_rows_may_draw_their_filters(small, on_kernel):
    """Their table is then an odd number of float32, and the crops after it are float64."""
    crop = gpuaug.RandomResizedCrop(16, interpolation="random")
    found = next(iter(load(small, 3, transform=crop, **on_kernel)))
    expected = next(iter(load(small, 3, transform=crop)))
    torch.testing.assert_close(found.images.cpu(), expected.images, atol=2 / 255, rtol=0)


@simulated
@pytest.mark.parametrize("steps", [CROP, [gpuaug.PerImage(lambda image: image), *CROP]])
def test_augment_stages_host_images_as_one_copy_and_never_waits(monkeypatch, steps):
    from tests.support.simulator import SimulatedGpu

    images = [picture(i, 20 + 9 * i, 70 - 5 * i) for i in range(3)]
    expected = gpuaug.Augment(steps, backend="triton")(images, seed=1)
    monkeypatch.setattr(backend, "_shared_uploader", cuda.Uploader)  # None outlives the simulator.
    with SimulatedGpu(monkeypatch) as gpu:
        found = gpuaug.Augment(steps, device="cuda", backend="triton")(images, seed=1)
    assert (len(gpu.uploads), gpu.compute.done) == (1, 0)
    gpu.compute.run()
    assert_same(found, expected)


@simulated
@pytest.mark.parametrize("prefetch", [1, 3])
def test_a_batch_is_one_copy_and_two_launches_through_a_bounded_ring(monkeypatch, small, prefetch):
    masks = gpuaug.MultiBlockMask(6, num_targets=1)
    gpu = simulate(monkeypatch, small, prefetch=prefetch, masks=masks, slot_bytes=1 << 16)
    assert (len(gpu.uploads), gpu.launches) == (8, 16)
    assert [slot.nbytes() for slot in gpu.pinned.values()] == [1 << 16] * (prefetch + 1)


@simulated
@pytest.mark.parametrize("backend", ["triton", "cpu"])
def test_the_host_runs_a_bounded_way_ahead_of_a_slow_gpu(monkeypatch, small, backend):
    from tests.support.simulator import SimulatedGpu

    with SimulatedGpu(monkeypatch) as gpu:
        data = load(small, 1, transform=gpuaug.CenterCrop(8), device="cuda", backend=backend)
        queued = [len(gpu.compute.queue) for _ in data]
    assert queued[-1] == max(queued) == cuda.MAX_LEAD * queued[0]


@simulated
@pytest.mark.parametrize("budget", [None, 9000])
def test_views_and_their_colours_share_the_upload(monkeypatch, small, budget):
    colours = [gpuaug.ColorJitter(0.4, 0.4, 0.2, 0.1), gpuaug.GaussianBlur(3)]
    views = gpuaug.Views(CROP + colours, [gpuaug.RandomResizedCrop(8), gpuaug.RandomGrayscale(0.5)])
    gpu = simulate(monkeypatch, small / "small-0.tar", transform=views, slot_bytes=budget)
    if budget is None:
        assert (len(gpu.uploads), gpu.launches) == (4, 4 * (2 + 1))
    else:
        assert len(gpu.uploads) > 4


@simulated
def test_only_the_crop_is_uploaded(monkeypatch, small):
    gpu = simulate(monkeypatch, small)
    crops = [int(3 * batch.boxes[:, 2:].prod(1).sum()) for batch in epoch(small)]
    assert all(0 < sent - crop <= 240 for sent, crop in zip(gpu.uploads, crops, strict=True))


@simulated
@pytest.mark.parametrize("budget", [1, 4000, 9000])
def test_crops_beyond_the_budget_go_in_chunks(monkeypatch, small, budget):
    gpu = simulate(monkeypatch, small, slot_bytes=budget)
    largest = max(int(3 * batch.boxes[:, 2:].prod(1).max()) for batch in epoch(small))
    assert len(gpu.uploads) > 8
    assert max(slot.nbytes() for slot in gpu.pinned.values()) <= max(budget, largest + 240)


@simulated
def test_jpegs_that_the_device_decodes_need_no_wait_and_no_further_copy(monkeypatch):
    monkeypatch.setattr(decode_choice, "_self_test_failure", lambda device: None)
    files = [jpegs.small(n, 16, 24, quality=5, progressive=n == 1) for n in range(6)]
    gpu = simulate(monkeypatch, gpuaug.InMemory(files), decode_on="device")
    # Searching and decoding each count as one launch here.
    assert (len(gpu.uploads), gpu.side_launches, gpu.launches) == (2, 2, 2 * 2)


def with_doubtful_jpegs(monkeypatch, batches=1, **settings):
    monkeypatch.setattr(decode_choice, "_self_test_failure", lambda device: None)
    files = [jpegs.tiny(0), jpegs.with_spare_bytes(jpegs.tiny(1)), jpegs.tiny(2)] * batches
    return simulate(monkeypatch, gpuaug.InMemory(files), decode_on="device", **settings)


@simulated
@pytest.mark.parametrize(("slot_bytes", "uploads"), [(None, 2), (1, 4)])
def test_a_jpeg_that_the_device_hands_back_takes_one_more_copy(monkeypatch, slot_bytes, uploads):
    assert len(with_doubtful_jpegs(monkeypatch, slot_bytes=slot_bytes).uploads) == uploads


@simulated
def test_the_self_test_does_not_wait_for_the_compute_stream(monkeypatch):
    from tests.support.simulator import SimulatedGpu

    with SimulatedGpu(monkeypatch) as gpu:
        gpu.compute.queue.append(lambda: None)
        (found,) = jpeg_self_test.decode_on_device([jpegs.tiny(0)], [BOX], torch.device("cuda"))
    assert not gpu.compute.done
    assert (found == jpegs.pillows(jpegs.tiny(0), BOX)).all()


@simulated
@pytest.mark.parametrize(
    ("module", "name", "old", "new"),
    [
        (staging, "StagedBatch", "self._space.start_afresh()", "pass"),
        (cuda, "Uploader", "self.buffer, *self.made:", "[self.buffer]:"),
    ],
    ids=["verdicts read early", "seek points freed early"],
)
def test_the_simulator_catches_a_fault_in_decoding(monkeypatch, tmp_path, module, name, old, new):
    plant(monkeypatch, tmp_path, module, name, old, new)
    monkeypatch.setattr(backend, "StagedBatch", staging.StagedBatch)
    with pytest.raises(Exception, match=WRONG):
        with_doubtful_jpegs(monkeypatch, batches=2, prefetch=1)


@simulated
def test_the_torch_backend_sends_to_a_gpu_without_waiting(monkeypatch, small):
    masks = gpuaug.MultiBlockMask(6)
    assert simulate(monkeypatch, small, backend="cpu", masks=masks).launches == 0


@simulated
@pytest.mark.parametrize(
    ("name", "old", "new", "sign"),
    [
        ("wait", "event.synchronize()", "pass", WRONG),
        ("Uploader", "stream.wait_event(self.event)", "pass", WRONG),
        ("Uploader", "tensor.record_stream(stream)", "pass", WRONG),
        ("Uploader", ".copy_(host, non_blocking=True)", ".copy_(host)", "waits"),
        ("Uploader", "return self.buffer\n", "return self.buffer.cpu()\n", "waits"),
        ("host_empty", "pin_memory=_is_gpu(device)", "pin_memory=False", "waits"),
    ],
    ids=["early reuse", "no wait", "early free", "blocking copy", "read back", "not pinned"],
)
def test_the_simulator_catches_a_planted_fault(monkeypatch, tmp_path, small, name, old, new, sign):
    plant(monkeypatch, tmp_path, cuda, name, old, new)
    with pytest.raises(Exception, match=sign):
        simulate(monkeypatch, small)


@real_gpu
@pytest.mark.parametrize("decode_on", ["host", "device"])
@pytest.mark.parametrize("slot_bytes", [None, 9000])
def test_a_busy_gpu_gets_the_same_batches_and_is_never_waited_for(slot_bytes, decode_on):
    source = gpuaug.InMemory([jpegs.small(n, quality=95) for n in range(23)])
    settings = {"device": "cuda", "masks": gpuaug.MultiBlockMask(6), "transform": CROP}
    settings["decode_on"] = decode_on
    expected = list(load(source, 3, **settings))
    torch.cuda.synchronize()
    batches, marks = [], []
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.set_sync_debug_mode("error")
        try:
            for batch in load(source, 3, slot_bytes=slot_bytes, **settings):
                torch.cuda._sleep(100_000_000)
                batches.append(batch)
                marks.append(torch.cuda.current_stream().record_event())
        finally:
            torch.cuda.set_sync_debug_mode("default")
        # That mode does not see a wait for an event. The GPU is still in the last steps but one.
        assert not marks[-3].query()
    torch.cuda.synchronize()
    assert_same(batches, expected)
