"""Gives each world of a job its role. A world is the ranks that meet at one rendezvous.

Ranks that name a role get that one, and the others `default`. A world whose rank numbers are taken in that role is
named after its program instead, or gets a number, as in `Worker-2`.
"""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePath
from typing import NamedTuple

from grpo_trace import frameworks
from grpo_trace_model.journal import Facts
from grpo_trace_model.observation import DEFAULT_ROLE
from grpo_trace_model.workers import WITHOUT_A_RANK

_LONGEST_NAME = 60
# A role leaves the machine, and an actor's name can be any text. So only the field's own words name a group.
_GROUP_WORD = "actor|critic|policy|value|ref(?:erence)?|reward|rollout|train(?:er)?|learner|teacher|worker|model"
_GROUP_AND_NUMBER = re.compile(rf"((?:{_GROUP_WORD})(?:_(?:{_GROUP_WORD}))*)[-_]\d+", re.IGNORECASE)


class Claim(NamedTuple):
    """A process's place in the job, as it gives it."""

    rank: int
    world: tuple[str, str]
    """Equal for the ranks of one world."""
    role: str
    """Empty where it names none."""
    program: str

    @property
    def has_rendezvous(self) -> bool:
        return bool(self.world[0])


def claim_of(rank: int, facts: Facts, environment: Mapping[str, str], program: str) -> Claim:
    """`facts` are what its probe has announced. A rank without a probe has only its environment."""
    # Not the host, which ranks may spell differently.
    port = facts.master.rpartition(":")[2] or environment.get("MASTER_PORT", "")
    given = _cleaned(facts.role or _role_in(environment))
    title = frameworks.ACTOR_ROLE.search(program)
    role = given or _cleaned(title[title.lastindex or 0] if title else "")
    if not given and facts.worker and facts.worker.kind != "driver":
        group = _GROUP_AND_NUMBER.fullmatch(facts.worker.name)
        role = _cleaned(group[1] if group else facts.worker.class_name or facts.worker.kind)
    # Actors of different names or classes can form one world.
    world = port, given if port else role
    return Claim(rank, world, role, _name_of(program))


def role_without_a_world(facts: Facts, worlds: Container[str]) -> str:
    """Its numbers must not be taken for the ranks of a world."""
    assert facts.worker
    role = _cleaned(facts.role or facts.worker.class_name) or facts.worker.kind
    return role + WITHOUT_A_RANK if role in worlds else role


@dataclass
class _World:
    first: Claim
    role: str
    ranks: dict[int, int] = field(default_factory=dict)
    """By pid, with those that have died."""


class Worlds:
    def __init__(self, known: Mapping[int, str]) -> None:
        """`known` has the roles that an earlier agent gave, by pid."""
        self._roles = known
        self._running: dict[tuple[str, str], _World] = {}
        self._last_role: dict[str, str] = {}
        """By named role or program, so that a world that restarts gets its role back."""

    def assign(self, claims: Mapping[int, Claim]) -> Mapping[int, str]:
        """Takes every live rank by pid, and returns its role."""
        alive = {claim.world for claim in claims.values()}
        self._running = {key: world for key, world in self._running.items() if key in alive}
        for pid, claim in claims.items():
            for world in self._running.values():  # it may have joined another than its variables named
                world.ranks.pop(pid, None)
            earlier = self._roles.get(pid, "")
            if claim.has_rendezvous and not earlier.startswith(claim.world[1]):  # it has named another role since
                earlier = ""
            world = self._running.setdefault(claim.world, _World(claim, earlier))
            world.ranks[pid] = claim.rank
        # Ranks that were given different ports by mistake stay one world, since their numbers do not overlap.
        taken: dict[str, set[int]] = {}
        for world in self._running.values():
            numbers = set(world.ranks.values())
            world.role = next(role for role in self._choices(world) if numbers.isdisjoint(taken.get(role, ())))
            taken.setdefault(world.role, set()).update(numbers)
            self._last_role[world.first.role or world.first.program] = world.role
        self._roles = {pid: self._running[claim.world].role for pid, claim in claims.items()}
        return self._roles

    def free_role(self, rank: int) -> str:
        """For a rank that died before its world was known."""
        taken = {world.role for world in self._running.values() if rank in world.ranks.values()}
        return next(role for role in _numbered(DEFAULT_ROLE) if role not in taken)

    def _choices(self, world: _World) -> Iterator[str]:
        name = world.first.role or world.first.program
        if earlier := world.role or self._last_role.get(name):
            yield earlier
        yield world.first.role or DEFAULT_ROLE
        yield from _numbered(name or DEFAULT_ROLE)


def _role_in(environment: Mapping[str, str]) -> str:
    for variable in ("GRPO_TRACE_ROLE", *frameworks.ROLE_VARIABLES):
        if environment.get(variable):
            return environment[variable]
    # torchrun's --role may also name a part of one world.
    is_whole_world = environment.get("ROLE_WORLD_SIZE") == environment.get("WORLD_SIZE")
    role = environment.get("ROLE_NAME", "")
    return role if is_whole_world and role != DEFAULT_ROLE else ""


def _name_of(program: str) -> str:
    """A role's name leaves the machine, and the rest of a process's title can be any text."""
    path = program if program.endswith(".py") else program.partition(" ")[0]
    return _cleaned(PurePath(path).name.removesuffix(".py"))


def _cleaned(name: str) -> str:
    """A role goes into labels and sentences."""
    return "-".join(re.findall(r"\w+", name))[:_LONGEST_NAME]


def _numbered(name: str) -> Iterator[str]:
    yield name
    for number in count(2):
        yield f"{name}-{number}"
