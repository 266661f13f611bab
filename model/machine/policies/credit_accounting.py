"""The credit scheduler's books: who is active, and what each earns per accounting period."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Unit
from hyperlag.model.machine.policies.xen import divide_up

# A unit's rank.
BOOST: Final[i64] = 0
UNDER: Final[i64] = 1
OVER: Final[i64] = 2
IDLE: Final[i64] = 3

_CREDIT: Final = 100_000  # nanoseconds of running that cost one credit


@final
class Domain:
    def __init__(self, weight: i64, cap: i64) -> None:
        self.weight: i64 = weight
        self.cap: i64 = cap
        self.active: list[CreditAccount] = []


@final
class CreditAccount:
    def __init__(self, unit: Unit, domain: Domain) -> None:
        self.unit: Unit = unit
        self.domain: Domain = domain
        self.credit: i64 = 0
        self.unbilled: i64 = 0
        self.active: bool = False
        self.over_cap: bool = False
        # For the scheduler: whose run queue it is in, and whether it must leave its core.
        self.home: i64 = 0
        self.evicted: bool = False
        self.hot_until: i64 = 0

    def burn(self, ran: i64) -> None:
        time = self.unbilled + ran
        self.credit -= time // _CREDIT
        self.unbilled = time % _CREDIT


@final
class Books:
    """Only active vCPUs earn. One becomes active when a tick finds it running."""

    def __init__(self, timeslice: i64) -> None:
        self.per_slice: i64 = timeslice // _CREDIT
        # The domains with an active vCPU, and the weight of all active vCPUs.
        self.domains: list[Domain] = []
        self.weight: i64 = 0
        self.debt: i64 = 0
        # After `settle`: the accounts that have gone over their cap, or come back under it.
        self.crossed_cap: list[CreditAccount] = []

    def activate(self, account: CreditAccount) -> None:
        domain = account.domain
        if not domain.active:
            self.domains.insert(0, domain)
        domain.active.insert(0, account)
        account.active = True
        self.weight += domain.weight

    def settle(self, processors: i64) -> None:
        """Share out one period's credit by weight. What a domain cannot use goes to later ones."""
        weight = unvisited = self.weight
        total = self.per_slice * processors + self.debt
        balance: i64 = 0
        one_wanted_more = False
        position: i64 = 0
        while position < len(self.domains):
            domain = self.domains[position]
            count: i64 = len(domain.active)
            own_weight = domain.weight * count
            unvisited -= own_weight
            peak = count * self.per_slice + divide_up(self.debt * own_weight, weight)
            cap = divide_up(domain.cap * self.per_slice, 100)
            if cap and cap < peak:
                peak = cap
            share = divide_up(total * own_weight, weight)
            if share < peak:
                one_wanted_more = True
            elif unvisited:
                total += divide_up((share - peak) * weight, unvisited)
            earned = divide_up(share if share < peak else peak, count)
            balance += self._pay(domain, earned, divide_up(cap, count))
            if not domain.active:
                self.domains.pop(position)
                continue
            if share >= peak and one_wanted_more:  # next time its surplus reaches the others
                self.domains.insert(0, self.domains.pop(position))
            position += 1
        self.debt = -balance if balance < 0 else 0

    def _pay(self, domain: Domain, earned: i64, cap: i64) -> i64:
        """Pay each active vCPU and set its priority. Returns the sum of their credits."""
        balance: i64 = 0
        position: i64 = 0
        while position < len(domain.active):
            account = domain.active[position]
            credit = account.credit + earned
            account.unit.rank = OVER if credit < 0 else UNDER
            over_cap = credit < 0 and (account.over_cap or (cap > 0 and credit < -cap))
            if over_cap != account.over_cap:
                account.over_cap = over_cap
                self.crossed_cap.append(account)
            if credit > self.per_slice:
                credit //= 2
                account.active = False
                domain.active.pop(position)
                self.weight -= domain.weight
            else:
                position += 1
            account.credit = credit if credit > -self.per_slice else -self.per_slice
            balance += account.credit
        return balance
