# SPDX-License-Identifier: GPL-2.0-only
"""The tensor transport, between real actors."""

import concurrent.futures
import os
import re
import signal
import weakref
from pathlib import Path

import ferry.ray
import pytest
import ray
import torch
from patience import stop, stopped, until
from ray.experimental.rdt.util import get_tensor_transport_manager
from ray_cluster import cluster


def sample(device="cpu"):
    grid = torch.arange(24.0, device=device).view(4, 6)
    return {
        "strided": grid.T[::2],
        "tied": [grid, grid.view(4, 6)],
        "types": [grid.bfloat16(), grid > 5, (grid * 1j).conj(), grid.long()[0, 0]],
        "empty": grid[:0],
        "expanded": grid[0].expand(3, 6),
        "on the host": torch.arange(1 << 20),
    }


@ray.remote(num_cpus=0, enable_tensor_transport=True)
class Actor:
    @ray.method(tensor_transport="ferry")
    def make(self, function, *arguments):
        return function(*arguments)

    def call(self, function, *arguments):
        return function(*arguments)

    @ray.method(tensor_transport="ferry")
    def keep(self):
        self.kept = torch.ones(1 << 20)
        return self.kept

    def is_freed(self, timeout):
        """Once Ray has let go of it, nothing else may hold it."""
        try:
            ray.experimental.wait_tensor_freed(self.kept, timeout)
        except TimeoutError:
            return False
        storage = weakref.ref(self.__dict__.pop("kept").untyped_storage())
        return until(lambda: storage() is None)


def is_sample(found, device="cpu"):
    torch.testing.assert_close(found, sample(device), rtol=0, atol=0)
    return True


def pid_of(actor):
    return ray.get(actor.call.remote(os.getpid))


def bytes_received():
    return ferry.counters()["bytes_received"]


@pytest.fixture(scope="module")
def actors():
    with cluster():
        yield Actor.remote(), Actor.remote()


def test_tensors_go_from_actor_to_actor_by_ferry(actors, device):
    source, reader = actors
    before = ray.get(reader.call.remote(bytes_received))
    assert ray.get(reader.call.remote(is_sample, source.make.remote(sample, device), device))
    assert ray.get(reader.call.remote(bytes_received)) - before >= 8 << 20


def test_the_manuals_example(actors):
    page = (Path(__file__).parents[2] / "docs/ray.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {"__name__": "__main__"})
    assert names["total"] == 1000


def test_the_driver_gets_several_at_once(actors):
    found = ray.get([actor.make.remote(sample) for actor in actors * 2])
    assert len(found) == 4 and all(map(is_sample, found))


def test_an_object_without_tensors(actors):
    assert ray.get(actors[1].call.remote(str.upper, actors[0].make.remote(str, "é"))) == "É"


def test_put_in_an_actor_and_in_the_driver(actors):
    (put,) = ray.get(actors[0].call.remote(lambda: [ray.put(sample(), _tensor_transport="ferry")]))
    assert is_sample(ray.get(put)) and ray.get(actors[1].call.remote(is_sample, put))
    put = ray.put(sample(), _tensor_transport="ferry")
    assert ray.get(actors[1].call.remote(is_sample, put))


def test_a_target_is_filled_in_place(actors, device):
    def fetch(refs):
        target = torch.zeros(1000, device=device)
        ray.experimental.set_target_for_ref(refs[0], [target])
        return ray.get(refs[0]).data_ptr() == target.data_ptr(), target.sum().item()

    ref = actors[0].make.remote(lambda: torch.ones(1000, device=device))
    # Ray lends a reference only once its metadata has come, for which a task waits.
    assert ray.get(actors[1].call.remote(len, ref)) == 1000
    assert ray.get(actors[1].call.remote(fetch, [ref])) == (True, 1000)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_tensor_from_another_stream_is_read_when_it_is_done(actors, device):
    def slowly():
        found = torch.zeros(1000, device=device)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(1_000_000_000)
            return found.fill_(2)

    ref = actors[0].make.remote(slowly)
    assert ray.get(actors[1].call.remote(lambda found: found.sum().item(), ref)) == 2000


def test_the_last_reference_frees_the_tensor(actors):
    source, reader = actors
    ref = source.keep.remote()
    assert ray.get(reader.call.remote(lambda found: found.sum().item(), ref)) == 1 << 20
    assert not ray.get(source.is_freed.remote(0.1))
    del ref
    assert ray.get(source.is_freed.remote(30))


def test_what_cannot_be_sent_fails_the_task_by_name(actors):
    with pytest.raises(ray.exceptions.RayError, match="sparse"):
        ray.get(actors[0].make.remote(lambda: torch.eye(3).to_sparse()), timeout=60)
    assert is_sample(ray.get(actors[0].make.remote(sample)))


def test_nothing_lands_in_a_target_after_a_timeout(actors):
    ref, target = actors[0].make.remote(torch.ones, 1 << 20), torch.zeros(1 << 20)
    assert ray.get(ref).all()
    ray.experimental.set_target_for_ref(ref, [target])
    with stopped(pid_of(actors[0])), pytest.raises(ray.exceptions.GetTimeoutError) as raised:
        ray.get(ref, timeout=0.2)
    assert ray.get(actors[0].make.remote(torch.ones, 1 << 20)).all()
    assert raised.tb and not target.any()
    assert ray.get(ref).all() and target.all()


def test_an_abort_ends_a_fetch(actors):
    ref, transport = actors[0].make.remote(sample), get_tensor_transport_manager("FERRY")
    assert is_sample(ray.get(ref))
    with stopped(pid_of(actors[0])), concurrent.futures.ThreadPoolExecutor() as threads:
        getting = threads.submit(ray.get, ref)
        assert until(lambda: transport._fetches)
        transport.abort_transport(ref.hex(), None)
        assert "Ray has aborted the transfer" in str(getting.exception(60))
    assert is_sample(ray.get(ref))


def test_another_host_needs_the_secret(actors, monkeypatch):
    station = get_tensor_transport_manager("FERRY")._station()
    monkeypatch.setattr(station, "contact", station.contact._replace(host="elsewhere"))
    monkeypatch.setattr(station, "_peers", {})
    with pytest.raises(Exception, match="another host, and FERRY_SECRET is not set for ray@"):
        ray.get(actors[0].make.remote(sample))


def test_an_actor_that_dies_fails_its_readers_and_nothing_else(actors):
    doomed, (other, reader) = Actor.remote(), actors
    ref = doomed.make.remote(sample)
    assert ray.get(reader.call.remote(is_sample, ref))
    pid = pid_of(doomed)
    stop(pid)
    reading = reader.call.remote(is_sample, ref)
    assert not ray.wait([reading], timeout=0.5)[0]
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ray.exceptions.RayError, match=f"ray@.*:{pid}"):
        ray.get(reading, timeout=60)
    # A dial that waited for it to listen again would hold up the reader's other transfers.
    with pytest.raises(ray.exceptions.RayError, match=f"ray@.*:{pid}.*refused") as raised:
        ray.get(reader.call.remote(is_sample, ref), timeout=60)
    assert "timed out" not in str(raised.value)
    assert ray.get(reader.call.remote(is_sample, other.make.remote(sample)))
