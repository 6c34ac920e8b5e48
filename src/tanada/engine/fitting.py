"""Holds what operators ask for against the machine, while the workflow is checked."""

from __future__ import annotations

import functools

from tanada.devices.device import WHOLE, Device, names_of
from tanada.devices.discovery import Survey, survey
from tanada.devices.vendors.nvidia import SLICE
from tanada.engine import access, machine
from tanada.engine.plan import Code, Kind, Policy
from tanada.engine.resources import Resources
from tanada.settings import format_size


def cards() -> Survey:
    """A step sees only its own cards, so it asks its coordinator."""
    return access.host.ask("cards") if access.host else survey()


def bookable() -> tuple[Device, ...]:
    return cards().bookable


class Fitter:
    """It looks for GPUs only when one is asked for, and once."""

    @functools.cached_property
    def total(self) -> Resources:
        return access.host.ask("capacity") if access.host else machine.capacity()

    @functools.cached_property
    def _cards(self) -> Survey:
        return cards()

    def gpus_for(self, policy: Policy) -> tuple[Device, ...]:
        return self._cards.bookable if policy.gpu else ()

    def resolved(self, policy: Policy) -> Policy:
        """With numbers in the place of "auto" and "all"."""
        gpus = self.gpus_for(policy)
        if policy.gpu_optional and not gpus:
            policy = policy._replace(gpu=0, gpu_optional=False)
        if not policy.all_cpus:
            return policy
        # Beside a GPU, its share of the CPUs, or the other cards would stand idle.
        part = min(1, policy.gpu / (WHOLE * len(gpus))) if gpus else 1
        millicpu = max(1, int(self.total.millicpu * part))
        return policy._replace(resources=policy.resources._replace(millicpu=millicpu))

    def kind(self, number: int, name: str, policy: Policy, code: Code) -> Kind:
        kind = Kind(number, name, self.resolved(policy), code, self.gpus_for(policy))
        if kind.policy.gpu_optional:
            kind.on_cpu = Kind(number, name, self.resolved(policy._replace(gpu=0, gpu_optional=False)), code)
            kind.on_cpu.stands_in = True
        return kind

    def side_by_side(self, policy: Policy) -> int:
        """How many such steps the machine holds at once."""
        policy, cards = self.resolved(policy), len(self.gpus_for(policy))
        counts = [have // need for need, have in zip(policy.resources[:2], self.total[:2], strict=True) if need]
        if policy.gpu:
            counts.append(cards * (WHOLE // policy.gpu) if policy.gpu < WHOLE else cards * WHOLE // policy.gpu)
        return min(counts)

    def refusals(self, name: str, policy: Policy) -> list[str]:
        """What this machine can never give."""
        policy, total = self.resolved(policy), self.total
        wanted, gpus, lacks = policy.resources, self.gpus_for(policy), []
        if wanted.millicpu > total.millicpu:
            lacks.append(f"cpu={wanted.millicpu / 1000:g}, but this machine has {total.millicpu / 1000:g}.")
        if wanted.memory > total.memory:
            lacks.append(f"{format_size(wanted.memory)} of memory, but this machine has {format_size(total.memory)}.")
        asked = f"gpu={policy.gpu / WHOLE:g}"
        if policy.gpu > WHOLE * len(gpus):
            has = f"only {names_of(gpus)}" if gpus else "no GPU that it can use"
            advice = ' With "auto", it runs on the CPU where there is none.' * (not gpus)
            lacks.append(f"{asked}, but this machine has {has}.{self._unused()}{advice}")
        elif policy.gpu > WHOLE and any(device.id.startswith(SLICE) for device in gpus):
            lacks.append(
                f"{asked}, but a process can use only one MIG slice. Name whole cards in CUDA_VISIBLE_DEVICES."
            )
        return [f"{name} asks for {lack}" for lack in lacks]

    def _unused(self) -> str:
        reasons = [(device.name, self._cards.why_unused(device)) for device in self._cards.cards]
        told = dict.fromkeys(f" {name}: {reason}." for name, reason in reasons if reason)
        return "".join(told) + " See `tanada doctor`." * bool(told)
