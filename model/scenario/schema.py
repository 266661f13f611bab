"""The scenario: a whole system to simulate or analyze, with its hypervisor and pools."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, PrivateAttr, create_model, model_validator

from hyperlag.model.base import limits
from hyperlag.model.base.description import (
    Cores,
    Description,
    PositiveDuration,
    check_version,
)
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import bundled, is_file, parse_toml, read_toml
from hyperlag.model.platform.costs import Platform
from hyperlag.model.platform.profile import Delivery, Vwfi
from hyperlag.model.scenario.copies import COPIED, names_a_copy, with_copies
from hyperlag.model.scenario.devices import Camera, Chain, Interrupt
from hyperlag.model.scenario.guests import Name, Vm
from hyperlag.model.scenario.settings import apply_setting, merge, rewrite_paths
from hyperlag.model.schedulers.base import Scheduler
from hyperlag.model.schedulers.null import NullScheduler
from hyperlag.model.schedulers.table import SCHEDULERS, Scheduled, built_in_pool_fields

VERSION = 1


class _NamedScheduler(Scheduled):
    scheduler: str = NullScheduler.name
    """What shares the cores among the vCPUs. Settings of other schedulers are ignored, with a
    warning, so that one scenario can be swept over several."""

    def described(self, where: str) -> Scheduler:
        """The scheduler that it names, with its settings."""
        return self.settings_for(SCHEDULERS[self.scheduler], where)


if TYPE_CHECKING:
    Scheduling = _NamedScheduler
else:
    Scheduling = create_model("Scheduling", __base__=_NamedScheduler, **built_in_pool_fields())


class Hypervisor(Scheduling):
    vwfi: Vwfi | None = None
    """trap: an idle guest's vCPU blocks. native: it keeps its core. Default: the profile's."""
    delivery: Delivery | None = None
    """How interrupts reach a running guest. Default: the profile's."""
    coloured: bool = False
    """It has colours of the last-level cache to itself."""


class Pool(Scheduling):
    """Cores with a scheduler of their own. The hypervisor's scheduler keeps the others."""

    cores: Cores
    """The cores that belong to the pool."""


class Scenario(Description):
    version: Literal[1] = 1
    """The version of the file format."""
    extends: str | None = None
    """A file or bundled scenario whose keys this one adds to and replaces."""
    description: str = ""
    """A line that `hyperlag list` shows."""
    unmodelled: tuple[str, ...] = ()
    """What can delay the real system but is missing here, in words. No verdict is met while
    anything is listed. `convert` fills it in; allow for each item, and then delete it."""
    duration: PositiveDuration = 10**10
    """How much time to simulate, shared among the phasings. Left out, it is 10 s, or longer where
    the deadlines, the periods or the rates of stalls need more."""
    phasing: Literal["unknown", "aligned"] = "unknown"
    """What an `offset` that is left out means. With "unknown" a simulation covers many phasings;
    "aligned" makes each such offset 0, which is the textbook case."""
    vm_order: tuple[str, ...] = ()
    """All the VMs, in the order that breaks ties and starts a round robin. Left out, it is drawn
    with the offsets; where those are all known, it is the order of the file."""
    seed: int = Field(default=1, ge=0, lt=2**63)
    """The same seed gives the same random draws."""
    platform: Platform = Platform()
    """The board and its costs."""
    hypervisor: Hypervisor = Hypervisor()
    """The host's scheduler and its settings."""
    pools: dict[Name, Pool] = {}
    """Groups of cores with schedulers of their own."""
    vms: dict[Name, Vm] = Field(min_length=1, max_length=limits.VMS)
    """The virtual machines, by name."""
    interrupts: dict[Name, Interrupt] = Field(default={}, max_length=limits.INTERRUPTS)
    """The devices' interrupts, by name."""
    cameras: dict[Name, Camera] = Field(default={}, max_length=limits.INTERRUPTS)
    """The cameras, by name."""
    chains: dict[Name, Chain] = {}
    """Sequences of tasks that are timed end to end."""
    _where: str = PrivateAttr("<scenario>")
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _counted: dict[str, Any] | None = PrivateAttr(None)  # its document, if that has a `count`

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.vm_order and sorted(self.vm_order) != sorted(self.vms):
            raise ValueError(f'"vm_order" must name each VM once: {", ".join(self.vms)}')
        return self

    @classmethod
    def from_document(
        cls, document: Mapping[str, Any], where: str = "<scenario>", folder: Path | None = None
    ) -> Self:
        """Build a scenario from the tables that a file would hold."""
        folder = folder or Path.cwd()
        scenario = super().from_document(_inherit(document, where, folder), where, folder)
        if any(vm.count for vm in scenario.vms.values()):
            counted = scenario.to_document()
            scenario = super().from_document(with_copies(counted, where), where, folder)
            scenario._counted = counted
        scenario._where, scenario._folder = where, folder
        return scenario

    def as_written(self) -> dict[str, Any]:
        """Its document, with `count` in place of the copies for as long as these are alike."""
        document = self.to_document()
        if self._counted is not None:
            copies = with_copies(self._counted, self._where)
            if all(copies.get(key) == document.get(key) for key in COPIED):
                counted = {key: self._counted[key] for key in COPIED if key in self._counted}
                return document | copy.deepcopy(counted)
        return document

    @property
    def where(self) -> str:
        """The file it came from, for messages."""
        return self._where

    def with_settings(self, settings: Mapping[str, object]) -> Self:
        """A copy with paths like "vms.control.budget" set; None removes a key."""
        return self._changed(self.as_written(), settings, self._where, self._folder)

    @classmethod
    def _changed(
        cls, document: dict[str, Any], settings: Mapping[str, object], where: str, folder: Path
    ) -> Self:
        """A path that names one copy of a VM comes last, when the counts are known."""
        later = {path: value for path, value in settings.items() if names_a_copy(document, path)}
        first = {path: value for path, value in settings.items() if path not in later}
        _apply(document, first, where, folder)
        if later:
            document = cls.from_document(document, where, folder).to_document()
            _apply(document, later, where, folder)
        return cls.from_document(document, where, folder)

    def to_toml(self, folder: Path | None = None) -> str:
        """The text of a file to be stored in `folder`, with paths relative to it."""
        import tomli_w

        document = self.as_written()
        if folder is not None:
            document = rewrite_paths(
                document, lambda path: os.path.relpath(path, folder) if _is_absolute(path) else path
            )
        return tomli_w.dumps(document)


def _apply(
    document: dict[str, Any], settings: Mapping[str, object], where: str, folder: Path
) -> None:
    """A file that a setting names is sought beside the scenario, then in the working directory."""

    def anchor(name: str) -> str:
        here = Path(name)
        return str(here.absolute()) if is_file(here) and not is_file(folder / name) else name

    for path, value in settings.items():
        key = path.strip().rpartition(".")[2]
        apply_setting(document, path, rewrite_paths({key: value}, anchor)[key], where)


def _is_absolute(path: str) -> bool:
    return Path(path).is_absolute()


def _or_bundled(name: Path, folder: Path) -> Path:
    """A file of the user's wins over a bundled scenario of the same name."""
    example = bundled("scenarios", f"{name.name[:100]}.toml")
    if len(name.parts) == 1 and not is_file(folder / name) and is_file(example):
        return example
    return folder / name


def _inherit(
    document: Mapping[str, Any], where: str, folder: Path, depth: int = 0
) -> Mapping[str, Any]:
    check_version(document, VERSION, where)
    own = {key: value for key, value in document.items() if key.casefold() != "extends"}
    if len(own) == len(document):
        return document
    (reference,) = [value for key, value in document.items() if key not in own][:1]
    if not isinstance(reference, str) or not is_file(_or_bundled(Path(reference), folder)):
        raise InputError(f'{where}: extends: "{reference}" is not a file in {folder}; fix the path')
    if depth >= limits.NESTING:
        raise InputError(f"{where}: extends: the files extend each other in a loop; break it")
    path = _or_bundled(Path(reference), folder).absolute()

    def anchor(name: str) -> str:
        return str(path.parent / name) if is_file(path.parent / name) else name

    base = _inherit(read_toml(path), str(path), path.parent, depth + 1)
    return merge(rewrite_paths(base, anchor), own)


def load_scenario(path: str | Path, settings: Mapping[str, object] | None = None) -> Scenario:
    """Read a file, or a bundled scenario by name, with `settings` applied before it is checked."""
    path = _or_bundled(Path(path), Path())
    folder = path.parent.absolute()
    document = dict(_inherit(read_toml(path), str(path), folder))
    return Scenario._changed(document, settings or {}, str(path), folder)


def parse_scenario(text: str) -> Scenario:
    """Read a scenario from TOML text; paths are relative to the working directory."""
    return Scenario.from_document(parse_toml(text, "<scenario>"))
