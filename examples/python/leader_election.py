"""Leader election: of all the copies of this program, one leads at a time.

python leader_election.py        campaigns until it is stopped
python leader_election.py who    says who leads
"""

import os
import sys

import watchlock

url = os.environ.get("WATCHLOCK_URL", "redis://127.0.0.1:6379")
# A dead leader is replaced within the watchdog timeout, and a campaign outlasts any outage.
client = watchlock.Client(url, watchdog_timeout=3, unavailable_after=None)
leadership = client.lock("leader")


def campaign() -> None:
    while True:
        try:
            with leadership as hold:
                print(f"leading in term {hold.token}", flush=True)
                while not hold.lost.wait(1):
                    print("working", flush=True)  # Send hold.token with whatever is written.
        except watchlock.LockLost as error:
            print(f"deposed: {error.reason}", flush=True)


def who_leads() -> str:
    holder = leadership.status().holder
    return f"process {holder.pid} on {holder.host}" if holder else "nobody"


if __name__ == "__main__":
    if sys.argv[1:] == ["who"]:
        print(who_leads())
    else:
        campaign()
