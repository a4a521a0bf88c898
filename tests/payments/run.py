"""1,000 payments through the examples, while workers die or freeze and the provider times out."""

import collections
import http.client
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import eventually, web

from .support import LANGUAGES, TIMEOUT, programs

# Each payment has an amount of its own, by which its charges are known whatever their keys.
AMOUNTS = [*range(1, 1001), *range(10_001, 10_021)]
ACCOUNTS = ["ada", *(f"customer-{number}" for number in range(5))]
CUSTOMERS = 32
PAYMENTS_BETWEEN_FAULTS = 25
# For how many seconds a customer retries.
PATIENCE = 45

# A slow database keeps the workers inside their transactions for long enough to be caught there.
SLOW_WRITES = """
CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(0.02); RETURN NULL; END';
CREATE TRIGGER slowly BEFORE UPDATE ON account EXECUTE FUNCTION slowly();
"""


def account_of(amount):
    return ACCOUNTS[amount % len(ACCOUNTS)]


class Run:
    """`without` takes `fence` or `recover` out of the examples. A wrong run ends early."""

    def __init__(self, shop, without=None):
        self.shop = shop
        self.counts = collections.Counter()
        #: Each customer's last response, by the amount.
        self.answers = {}
        self.unanswered = []
        self._due = threading.Semaphore(0)
        self._is_ending = False
        self._count_lock = threading.Lock()

        shop.database.execute(SLOW_WRITES)
        for account in ACCOUNTS[1:]:
            shop.database.execute("INSERT INTO account VALUES (%s, 0)", [account])
        shop.delay = self._delay
        self.workers = {
            shop.start(f"{language}-{number}", programs(without)[language]): language
            for language in LANGUAGES
            for number in range(2)
        }
        # They do what `recover` does, only later, so they would hide that it is missing.
        names = [] if without == "recover" else ["reconciler-0", "reconciler-1"]
        self.reconcilers = [shop.start_reconciler(name) for name in names]
        for worker in self.workers:
            worker.wait_until_listening()

    def perform(self):
        amounts = random.sample(AMOUNTS, len(AMOUNTS))
        with ThreadPoolExecutor(1) as thread, ThreadPoolExecutor(CUSTOMERS) as customers:
            faults = thread.submit(self._make_faults)
            try:
                list(customers.map(self._pay, amounts, range(len(amounts))))
                went_wrong = self._is_ending
            finally:
                self._is_ending = True
                self._due.release()
            faults.result()
            if not went_wrong:
                self._ask_again(customers)

    def _ask_again(self, customers):
        """Once nothing is unknown. Those who had left get their answer, and the rest a replay."""
        self.shop.delay = lambda *_: None
        if self.reconcilers:
            eventually(lambda: not self.shop.client.list().once, 120, "the settling of every key")
        self.replays = dict(zip(AMOUNTS, customers.map(self._retry, AMOUNTS), strict=True))
        self.answers = self.replays | self.answers
        for reconciler in self.reconcilers:
            assert reconciler.process.poll() is None, reconciler.log.read_text()
            self.counts["settled by a reconciler"] += reconciler.log.read_text().count("settled")

    def _count(self, what):
        with self._count_lock:
            self.counts[what] += 1

    def _delay(self, _, when):
        if random.random() < {"before": 0.01, "after": 0.05}[when]:
            self._count(f"provider timeouts {when} the charge")
            time.sleep(TIMEOUT + 0.5)
        time.sleep(random.uniform(0, 0.02))

    def _pay(self, amount, number):
        if number % PAYMENTS_BETWEEN_FAULTS == 0 and not self._is_ending:
            self._due.release()
            self._is_ending |= self._has_lost_an_update()
        if self._is_ending:
            return
        # One customer in five leaves after the first try.
        if reply := self._send(amount) if random.random() < 0.2 else self._retry(amount):
            self.answers[amount] = reply

    def _retry(self, amount):
        deadline = time.monotonic() + PATIENCE
        while not (reply := self._send(amount)):
            if time.monotonic() > deadline:
                self.unanswered.append(amount)
                self._is_ending = True
                return None
            self._count("retries")
            time.sleep(random.uniform(0.05, 1))
        return reply

    def _send(self, amount):
        """To any worker. Gives nothing if the customer should try again."""
        worker = random.choice(list(self.workers))
        try:
            connection = worker.begin(f"order-{amount}", amount, account_of(amount))
            # Shorter than a freeze, so that a retry races the first try.
            connection.sock.settimeout(TIMEOUT / 2)
            reply = web.finish(connection)
        except (OSError, http.client.HTTPException):
            return None
        if reply.status == 409 or reply.status >= 500:
            return None
        self._count(f"answers from {self.workers[worker]}")
        return reply

    def _make_faults(self):
        """Two at a time. Each has ended, and its worker is back, when this returns."""
        healthy, room = set(self.workers), threading.Semaphore(2)

        def strike(worker):
            try:
                if random.random() < 0.4:
                    self._count("kills")
                    worker.kill()
                    worker.start()
                    worker.wait_until_listening()
                else:
                    self._count("freezes")
                    worker.freeze()
                    time.sleep(TIMEOUT + 1)
                    worker.thaw()
                healthy.add(worker)
            finally:
                room.release()

        with ThreadPoolExecutor(2) as threads:
            strikes = []
            while self._due.acquire() and room.acquire() and not self._is_ending:
                time.sleep(random.uniform(0, 0.3))
                healthy.remove(worker := self._victim(list(healthy)))
                strikes.append(threads.submit(strike, worker))
        for each in strikes:
            each.result()

    def _victim(self, healthy):
        """One that has an account's lock, if there is any."""
        locks = self.shop.client.list("account:*").locks
        pids = {held.holder.pid for lock in locks for held in lock.holders if held.holder}
        return random.choice([it for it in healthy if it.process.pid in pids] or healthy)

    def _has_lost_an_update(self):
        return any("follow" in fault for fault in self._faults_in_bookings())

    def _faults_in_bookings(self):
        """In the order of their balances, each booking of an account adds its amount."""
        bookings = self.shop.table("booking")
        charges = {charge["id"]: charge for charge in self.shop.charges.copy().values()}
        balances = dict.fromkeys(ACCOUNTS, 0)
        for id_, balance in sorted(bookings.items(), key=lambda booking: booking[1]):
            account, amount = charges[id_]["account"], charges[id_]["amount"]
            if balance != balances[account] + amount:
                yield f"the booking of {amount} does not follow from the one before"
            balances[account] = balance
        if balances != self.shop.table("account"):
            yield "the balances are not those of the last bookings"

    def faults(self):
        """All that is wrong, in words."""
        found = [f"the customer who paid {amount} got no answer" for amount in self.unanswered]
        found += self._faults_in_bookings()
        if found:
            return found
        bookings, made = self.shop.table("booking"), collections.defaultdict(list)
        for charge in self.shop.charges.values():
            made[charge["amount"]].append(charge["id"])
        for amount in AMOUNTS:
            if len(made[amount]) != 1:
                found.append(f"{amount} was charged {len(made[amount])} times")
                continue
            right = (
                201,
                {"charge": made[amount][0], "balance": bookings.pop(made[amount][0], None)},
            )
            right = (402, {"error": "declined"}) if amount > 10_000 else right
            for reply in (self.answers[amount], self.replays[amount]):
                if (reply.status, reply.json) != right:
                    found.append(f"the customer who paid {amount} got {reply}")
        # The provider would hide a key that ran twice. One may only if a look-up found nothing.
        calls = collections.Counter(self.shop.calls)
        for key in self.shop.charges:
            if calls[key, "charge"] > 1 + calls[key, "not found"]:
                found.append(f"{key} ran again although nobody had said that it was not done")
        if (count := len(self.shop.table("booking"))) != 1000:
            found.append(f"there are {count} bookings")
        return found
