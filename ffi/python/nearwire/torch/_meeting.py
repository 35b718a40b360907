"""How the ranks of a new group learn each other's addresses from PyTorch's store.

The store may still hold the keys of an earlier group of the same name, as it does when torchrun restarts a job. So:

1. Rank 0 puts a new token under `MEETING`.
2. Each other rank answers whichever token it finds there, under a key made of that token and its rank.
3. Rank 0 adds all answers to `MEETING`. A rank believes them if its own is among them, which holds a token of its own.
"""

import secrets
import time
from collections.abc import Iterator

from torch._C._distributed_c10d import Store
from torch.distributed import DistStoreError

from ._errors import listed

MEETING = "nearwire/1/meeting"
LONGEST_PAUSE = 0.05


class Meeting:
    def __init__(self, store: Store, rank: int, ranks: list[int], timeout: float, place: str) -> None:
        self._store, self._rank, self._ranks, self._timeout, self._place = store, rank, ranks, timeout, place
        self.token = secrets.token_hex(8)
        """Once the ranks have met, it is the same on all of them, and belongs to this group alone."""

    def swap(self, address: str) -> list[str]:
        """Gives the addresses of all ranks."""
        answer = f"{self.token}:{address}"
        answers = self._attend(answer) if self._rank else self._host(answer)
        if len(answers) != len(self._ranks):
            raise DistStoreError(f"{self._place}: its group has {len(self._ranks)} ranks, but rank 0's {len(answers)}")
        return [answer.partition(":")[2] for answer in answers]

    def tidy(self) -> None:
        """For when every rank has the addresses."""
        self._store.delete_key(self._key_of(self._rank) if self._rank else MEETING)

    def _key_of(self, rank: int) -> str:
        return f"{MEETING}/{self.token}/{rank}"

    def _tries(self) -> Iterator[None]:
        """The store's own wait would not see a key change, nor let Ctrl-C through."""
        deadline, pause = time.monotonic() + self._timeout, 0.0002
        yield
        while time.monotonic() < deadline:
            time.sleep(pause := min(pause * 1.5, LONGEST_PAUSE))
            yield

    def _host(self, answer: str) -> list[str]:
        self._store.set(MEETING, self.token)
        keys = [self._key_of(rank) for rank in range(1, len(self._ranks))]
        if keys and not any(self._store.check(keys) for _ in self._tries()):
            raise self._lateness()
        answers = [answer, *(self._store.get(key).decode() for key in keys)]
        self._store.set(MEETING, " ".join([self.token, *answers]))
        return answers

    def _attend(self, answer: str) -> list[str]:
        for _ in self._tries():
            if not self._store.check([MEETING]):
                continue
            token, *answers = self._store.get(MEETING).decode().split()
            if answer in answers:
                return answers
            if token != self.token and not answers:
                self.token = token
                self._store.set(self._key_of(self._rank), answer)
        raise self._lateness()

    def _lateness(self) -> DistStoreError:
        has_host = not self._rank or self._store.check([self._key_of(self._rank)])
        absent = [
            rank for rank in range(1, len(self._ranks)) if has_host and not self._store.check([self._key_of(rank)])
        ]
        who = listed([self._ranks[rank] for rank in absent or [0]])
        return DistStoreError(f"{self._place}: {who} did not join the group within {self._timeout:g} s")
