"""Tickets and elections across languages, while processes die and servers fail."""

import collections
import itertools
import os
import random
import time

import pytest

from harness import RemoteError, Worker, eventually, reply

from .support import TIMEOUT, calls, client_of, queue_up

TICKETS = int(os.environ.get("TICKETS", "100"))
RACED_AT_ONCE = 50


def outcome(call):
    try:
        return call.result()
    except RemoteError as error:
        return error.code


@pytest.mark.timeout(900)
def test_each_ticket_is_adopted_at_most_once_and_no_waiter_slips_in(
    started, server, proxy, bindings, name
):
    def taker(binding):
        return started(Worker(binding)).client(proxy.url, command_timeout=0.5, watchdog_timeout=600)

    senders, takers = [taker(each) for each in bindings], [taker(each) for each in bindings]
    rival, tally, draw = (
        started(Worker(bindings[0])).client(server.url),
        collections.Counter(),
        random.Random(1),
    )
    for start in range(0, TICKETS, RACED_AT_ONCE):
        names = [f"{name}-{number}" for number in range(start, start + RACED_AT_ONCE)]
        holds = [draw.choice(senders).lock(each).acquire() for each in names]
        waiters = [queue_up(rival.lock(each)) for each in names]
        faults = [
            proxy.cut(
                reply(lambda it, verb=verb: it.verb == verb and draw.random() < 0.1), times=None
            )
            for verb in ("detach", "adopt")
        ]
        tickets = [hold.detach(keep=600) for hold in holds]
        victim, races = start // RACED_AT_ONCE % len(takers), []
        for number, ticket in enumerate(tickets):
            order = [each for each in draw.sample(takers, len(takers)) if each.worker.alive]
            races.append([each.adopt(ticket).start_acquire() for each in order])
            if number == RACED_AT_ONCE // 2:
                takers[victim].worker.kill()

        for hold, race, waiter in zip(holds, races, waiters, strict=True):
            results = [outcome(call) for call in race]
            winners = [each for each in results if not isinstance(each, str)]
            assert {each for each in results if each not in winners} <= {"LOCK_LOST", "EXITED"}
            status = rival.lock(hold.name).status()
            assert len(winners) <= 1 and not waiter.done
            # With no winner, the taker that was killed has adopted it.
            assert status["token"] > hold.token
            if winners:
                assert status["token"] == winners[0].token
            else:
                assert status["holder"]["pid"] == takers[victim].worker.pid
            tally["adopted" if winners else "adopted by a taker that died unaware"] += 1
            if winners and winners[0].worker.alive:
                winners[0].release()
            else:
                rival.lock(hold.name).force_release()
            assert waiter.result().token > status["token"]
            waiter.result().release()
        for fault in faults:
            tally["replies lost"] += fault.hits
            fault.lift()
        takers[victim] = taker(bindings[victim])
    print(dict(tally))
    assert tally["replies lost"] > 0


@pytest.mark.every_build
@pytest.mark.timeout(300)
def test_an_election_has_one_leader_through_kills_closes_and_a_failover(
    started, sentinel, connect, bindings, name
):
    watches = [client.election(name).start_watch() for client in connect(sentinel)]
    campaigns, killed_at = {}, {}

    def join(binding):
        client = client_of(started(Worker(binding)), sentinel, watchdog_timeout=TIMEOUT)
        campaigns[client] = client.election(name, value=binding).start_campaign()

    def leading():
        return [
            client
            for client, each in campaigns.items()
            if len(each.terms) > len(each.stops) and client not in killed_at
        ]

    def next_leader():
        eventually(lambda: len(leading()) == 1, what="a leader")
        leader = leading()[0]
        token = campaigns[leader].terms[-1]["token"]
        eventually(lambda: all(each.tokens[-1:] >= [token] for each in watches), what="watchers")
        return leader

    for binding in bindings:
        join(binding)
    for step in ["kill", "close", "failover", "close", "kill", "close"]:
        leader = next_leader()
        if step == "failover":
            sentinel.switch_over()
            continue
        if step == "kill":
            leader.worker.kill()
            killed_at[leader] = time.time()
        else:
            leader.close()
            assert campaigns[leader].call.result() is None
        join(leader.worker.binding)
    next_leader()

    terms = sorted(
        (term["token"], term["at"], stop or killed_at.get(client, float("inf")))
        for client, each in campaigns.items()
        for term, stop in itertools.zip_longest(each.terms, each.stops)
    )
    assert len(terms) >= 6
    # JavaScript's clock has whole milliseconds.
    assert all(earlier[2] <= later[1] + 0.002 for earlier, later in itertools.pairwise(terms))
    for watch in watches:
        assert watch.tokens == sorted(set(watch.tokens))
        assert watch.tokens[-1] == terms[-1][0]


@pytest.mark.every_build
@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_a_removal_is_heard_on_a_new_primary(request, connect, name, kind):
    topology = request.getfixturevalue(kind)
    clients = connect(topology, watchdog_timeout=3 * 3600)
    holds = [client.lock(f"{{{name}}}{n}").acquire() for n, client in enumerate(clients)]

    old = topology.primary_of(name)
    new = topology.replica_of(old)
    topology.switch_over(name)
    eventually(lambda: calls(new, "hget") >= len(holds), 30, what="checks on the new primary")
    for hold in holds:
        assert hold.held
        # Until a renewal there has counted, a missing key is put back, as a replica may lag.
        eventually(
            lambda hold=hold: new.admin.delete(hold.name) == 0 and hold.loss_signals,
            20,
            what="the loss signal",
        )
