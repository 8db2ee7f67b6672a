"""Plans 64 GPUs from 5,000 offers: how long that takes, and what it saves beside taking the cheapest cards first.

Neither SkyPilot nor dstack chooses a set of unlike offers, so the peer is the greedy rule that people follow by hand.
"""

import json
import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fleet.market import Offer
from fleet.plan import cheapest, offers
from fleet.plan.placing import Job
from fleet.settings import Settings
from tests.rig.markets import Machine
from tests.rig.markets.vast import Vast
from tests.rig.user import User

HOURS = 24
SEEDS = range(5)
# Name, GiB, and a usual price for one card.
CARDS = [
    *(("GTX 1080 Ti", 11, 0.04), ("RTX 2080 Ti", 11, 0.07), ("RTX 3060", 12, 0.06), ("RTX 3070", 8, 0.07)),
    *(("RTX 3080", 10, 0.09), ("RTX A4000", 16, 0.09), ("RTX 4070", 12, 0.10), ("RTX 3090", 24, 0.15)),
    *(("RTX 5080", 16, 0.17), ("RTX 4090", 24, 0.32), ("RTX 5090", 32, 0.42), ("L40S", 45, 0.60)),
    *(("A100 SXM4", 80, 0.90), ("H100 SXM", 80, 1.90), ("H200", 140, 2.40)),
]


def make_market(count: int, seed: int) -> list[Offer]:
    """Machines of up to eight cards, each listed whole and in parts."""
    draw, market = random.Random(seed), []
    while len(market) < count:
        (model, gib, usual), cards = draw.choice(CARDS), draw.choice([1, 1, 1, 2, 2, 3, 4, 4, 6, 8])
        price, traffic = usual * draw.lognormvariate(0, 0.3), draw.choice([0, 0.001, 0.004, 0.01, 0.04])
        machine = {
            "machine": str(len(market)),
            "gpu_model": f"NVIDIA {model}",
            "vram_mib": gib * 1024 - draw.randrange(0, 600, 4),
            "cuda_major": draw.choice([11, 12, 12, 13, 13, 13]),
            "down_mbps": draw.lognormvariate(6, 1),
            "reliability": 1 - draw.expovariate(40),
            "disk_usd_per_gb_hour": draw.uniform(1e-4, 5e-4),
            "usd_per_gb_in": traffic,
            "usd_per_gb_out": traffic,
            "min_minutes": draw.choice([0, 0, 10, 60]),
        }
        for gpus in sorted({cards, *(size for size in (1, 2, 4) if size < cards)}):
            share = {"ram_mib": draw.randint(2, 64) * 1024 * gpus, "free_disk_gb": draw.randint(10, 400) * gpus}
            sold = {"provider": "vast", "id": str(len(market)), "gpus": gpus, "machine_usd_per_hour": price * gpus}
            market.append(Offer(**machine, **share, **sold))
    return market[:count]


def greedy(usable: list[Offer], gpus: int) -> list[Offer]:
    chosen: dict[str | None, Offer] = {}
    for offer in sorted(usable, key=lambda offer: (round(offer.machine_usd_per_hour / offer.gpus, 6), -offer.gpus)):
        if offer.gpus <= gpus - sum(one.gpus for one in chosen.values()):
            chosen.setdefault(offer.machine, offer)
    return list(chosen.values())


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(count: int, gpus: int, seed: int) -> tuple[float, float]:
    """Seconds to screen and choose, and the greedy set's bill over the chosen one's."""
    market, began = make_market(count, seed), time.perf_counter()
    usable = offers.screen(market, Job(Settings(), None), [], set(), HOURS).usable
    chosen = cheapest.best_value(usable, gpus, lambda _: HOURS, math.inf) or []
    seconds = time.perf_counter() - began
    peer, ours = (sum(offer.usd_for(HOURS) for offer in some) for some in (greedy(usable, gpus), chosen))
    return seconds, peer / ours


def commands() -> None:
    """Whole commands, from starting Python, with the market read over HTTP from the Vast.ai simulator."""
    market = make_market(5000, 0)
    simulator = Vast(
        [Machine(o.id, o.machine_usd_per_hour, o.gpus, o.gpu_model, o.vram_mib, None, o.machine) for o in market]
    )
    with tempfile.TemporaryDirectory() as folder:
        (user := User(Path(folder))).has_account(simulator)
        for arguments in (["offers"], ["up", "--provider", "vast", "--gpus", "64", "--dry-run"]):
            seconds = statistics.median(timed(lambda words=arguments: user.run(*words)) for _ in SEEDS)
            print(f"fleet {' '.join(arguments)}: {seconds:.2f} s", flush=True)
    simulator.close()


def main() -> None:
    results = {}
    for size in ((5000, 64), (50, 4), (5000, 4), (50_000, 64), (5000, 1024)):
        seconds, savings = zip(*(measure(*size, seed) for seed in SEEDS), strict=True)
        results[size] = max(seconds), statistics.fmean(savings)
        print("{} offers, {} GPUs: at most {:.3f} s; greedy pays {:.2f}x".format(*size, *results[size]), flush=True)
    commands()
    slowest, saving = results[5000, 64]
    print(json.dumps({"ratios": {"one_second_target": round(1 / slowest, 2), "greedy_bill": round(saving, 2)}}))


if __name__ == "__main__":
    main()
