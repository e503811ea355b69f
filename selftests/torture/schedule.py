# SPDX-License-Identifier: GPL-2.0
"""Which disturbances come when: a pure function of the seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .disturbances import KINDS, Dice, Disturbance, Harm, Kind
from .layout import VOLUMES

MAX_DELAY_SECONDS = 2.5


def kind_name(kind: Kind) -> str:
    return kind.__name__.replace("_", "-")


@dataclass(frozen=True)
class Event:
    kind: str
    delay: float  # from the start of its step
    disturbance: Disturbance


@dataclass(frozen=True)
class Step:
    """Disturbances that overlap. Everything must have recovered before the next step."""

    events: tuple[Event, ...]

    def __str__(self) -> str:
        return ", ".join(f"{event.kind} {event.disturbance.text}" for event in self.events)

    def excuses(self, volume: str) -> Harm:
        harm = Harm.NONE
        for event in self.events:
            harm |= event.disturbance.harms.get(volume, Harm.NONE)
        return harm

    def script(self) -> str:
        jobs = [
            f"(\nsleep {event.delay}\n{event.disturbance.script}\n) &\njobs+=($!)"
            for event in self.events
        ]
        if any(event.disturbance.unplugs for event in self.events):
            jobs.insert(0, "let_rdma_commands_time_out")
        return "\n".join([*jobs, 'for job in "${jobs[@]}"; do wait $job; done'])


def steps(seed: int, kinds: Sequence[Kind] = KINDS, crowd: int | None = None) -> Iterator[Step]:
    """Kinds are dealt like cards: none comes again until all have come.

    A step has up to `crowd` of them, by default 2 to 6.
    """
    dice = Dice(seed)
    deck: list[Kind] = []
    while True:
        deck = deck or dice.sample(kinds, len(kinds))
        dice.focus = dice.choice(VOLUMES)
        size = crowd or dice.randint(2, 6)
        events: list[Event] = []
        for kind in list(deck):
            new = kind(dice)
            if len(events) < size and all(new.suits(event.disturbance) for event in events):
                deck.remove(kind)
                delay = round(dice.uniform(0, MAX_DELAY_SECONDS), 2)
                events.append(Event(kind_name(kind), delay, new))
        yield Step(tuple(sorted(events, key=lambda event: event.delay)))
