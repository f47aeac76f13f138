"""The dispatcher's rules, with coroutines as its groups. test_train.py runs it with Ray Train's."""

import asyncio

import pytest

from lethe_ray.executors.ray import dispatcher as module
from lethe_ray.executors.ray.dispatcher import Dispatcher, JobFailed, Order, WorkersLost
from lethe_ray.executors.ray.worker_report import WorkerReport


class Machine:
    """Runs a group once it has room. A job's bytes say what it does, and its last report has its group's number."""

    def __init__(self, room):
        self.room, self.started, self.released, self.tasks, self.go = room, [], [], {}, asyncio.Event()
        self.dispatcher, self.orders = Dispatcher(self.run_group, self.release), 0

    async def run_group(self, number, size):
        if size > 8:
            raise RuntimeError("it cannot start")
        while self.room < size:
            await asyncio.sleep(0.001)
        self.room -= size
        self.started.append(size)
        self.tasks[str(number)] = asyncio.create_task(self.serve(number))
        try:
            await self.tasks[str(number)]
        except asyncio.CancelledError:
            raise RuntimeError("killed") from None
        finally:
            self.room += size

    async def serve(self, number):
        while job := await self.dispatcher.take(number, str(number)):
            if job == b"die":
                raise RuntimeError("out of memory")
            if job == b"fail":
                raise JobFailed(WorkerReport(error="a traceback"))
            if job == b"wait":
                await self.go.wait()
            await self.dispatcher.report(number, WorkerReport(epochs=number), last=True)

    def release(self, placement):
        self.released.append(placement)
        self.tasks[placement].cancel()

    async def submit(self, job, size=1):
        self.orders += 1
        await self.dispatcher.submit(Order(number := self.orders, job, size))
        return number

    async def outcome(self, number):
        last = False
        while not last:
            report, last = await self.dispatcher.next_report(number)
        return report

    async def run(self, job=b"work", size=1):
        return await self.outcome(await self.submit(job, size))


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(module, "IN_THE_WAY_SECONDS", 0.01)
    monkeypatch.setattr(module, "_POLL_SECONDS", 0.005)


def played(story, room):
    async def play():
        await asyncio.wait_for(story(machine := Machine(room)), 30)
        machine.room = 0
        await machine.dispatcher.close()
        return machine

    return asyncio.run(play())


def test_a_job_goes_to_the_group_that_finished_last_and_no_group_starts_while_one_is_idle():
    async def story(machine):
        slow = await machine.submit(b"wait")
        assert (await machine.run()).epochs == 1
        machine.go.set()
        assert (await machine.outcome(slow)).epochs == 0
        assert [(await machine.run()).epochs for _ in range(3)] == [0, 0, 0]

    machine = played(story, room=4)
    assert (machine.started, set(machine.released)) == ([1, 1], {"0", "1"})


def test_a_job_whose_own_group_finds_no_room_takes_the_next_free_one():
    async def story(machine):
        first, second = await machine.submit(b"wait"), await machine.submit(b"work")
        machine.go.set()
        assert [(await machine.outcome(one)).epochs for one in (first, second)] == [0, 0]

    assert played(story, room=1).started == [1]


def test_idle_groups_make_room_for_another_size():
    async def story(machine):
        for size in (1, 2, 2, 1):
            await machine.run(size=size)

    assert played(story, room=2).started == [1, 2, 1]


def test_an_idle_group_frees_its_resources_in_time(monkeypatch):
    monkeypatch.setattr(module, "IDLE_SECONDS", 0.01)

    async def story(machine):
        await machine.run()
        while not machine.released:
            await asyncio.sleep(0.001)
        assert (machine.room, (await machine.run()).epochs) == (1, 1)

    played(story, room=1)


def test_each_fault_reaches_its_own_job_and_the_next_job_gets_a_new_group():
    async def story(machine):
        with pytest.raises(WorkersLost, match="out of memory"):
            await machine.run(b"die")
        assert (await machine.run(b"fail")).error == "a traceback"
        with pytest.raises(WorkersLost, match="it cannot start"):
            await machine.run(size=9)
        assert (await machine.run()).epochs == 3

    assert played(story, room=1).released[:2] == ["0", "1"]


def test_a_cancelled_job_is_stopped_whether_it_runs_or_waits():
    async def story(machine):
        running, waiting = await machine.submit(b"wait"), await machine.submit(b"die")
        assert (await machine.dispatcher.next_report(running))[0].begun
        for number in (waiting, running):
            await machine.dispatcher.cancel(number)
        assert (set(machine.released), (await machine.run()).epochs) == ({"0"}, 1)

    played(story, room=1)
