"""The table of schedulers, and the keys that they add to a scenario."""

import re
from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, Self, TypeVar

from pydantic import (
    ConfigDict,
    GetJsonSchemaHandler,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from hyperlag.model.base.description import Description
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.schedulers.arinc653 import Arinc653Scheduler
from hyperlag.model.schedulers.base import Scheduler, Tables
from hyperlag.model.schedulers.credit import Credit2Scheduler, CreditScheduler
from hyperlag.model.schedulers.edf import EdfScheduler
from hyperlag.model.schedulers.fixed_priority import FixedPriorityScheduler
from hyperlag.model.schedulers.hellfire import HellfireScheduler
from hyperlag.model.schedulers.linux import LinuxScheduler
from hyperlag.model.schedulers.null import NullScheduler
from hyperlag.model.schedulers.rtds import RtdsScheduler

BUILT_IN: tuple[type[Scheduler], ...] = (
    NullScheduler,
    FixedPriorityScheduler,
    EdfScheduler,
    CreditScheduler,
    Credit2Scheduler,
    RtdsScheduler,
    Arinc653Scheduler,
    HellfireScheduler,
    LinuxScheduler,
)
SCHEDULERS = {scheduler.name: scheduler for scheduler in BUILT_IN}
"""With the user's own, once they are registered."""

_NOT_LOADED = "; load a scheduler of your own with --plugin, or import its file"
S = TypeVar("S", bound=type[Scheduler])
D = TypeVar("D", bound=Description)


def register_scheduler(scheduler: S) -> S:
    """Let scenarios name a subclass of `Scheduler`. It replaces one of your own of that name."""
    name = getattr(scheduler, "name", None)
    if not (isinstance(scheduler, type) and issubclass(scheduler, Scheduler)):
        raise InputError(f"{scheduler!r} is no subclass of hyperlag.Scheduler; give the class")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise InputError(f'{scheduler.__name__} needs a name in small letters, like name = "mine"')
    if SCHEDULERS.get(name) in BUILT_IN:
        raise InputError(f'{scheduler.__name__}: "{name}" is built in; choose another name')
    SCHEDULERS[name] = scheduler
    return scheduler


def added_schedulers() -> list[type[Scheduler]]:
    return [scheduler for scheduler in SCHEDULERS.values() if scheduler not in BUILT_IN]


def built_in_pool_fields() -> dict[str, Any]:
    fields = {key: field for each in BUILT_IN for key, field in each.model_fields.items()}
    return {key: (field.annotation, copy(field)) for key, field in fields.items()}


def tables_for(name: str) -> Tables:
    """A pool's and a VM's settings for a scheduler's name, or for one of its presets."""
    presets = {key: tables for each in SCHEDULERS.values() for key, tables in each.presets.items()}
    return presets.get(name, ({"scheduler": name}, {}))


class Scheduled(Description):
    """A table that names a scheduler. It also takes the keys that registered schedulers declare.

    Those stay as they were written, since two schedulers may read one key in different ways.
    """

    model_config = ConfigDict(extra="allow")
    is_vm: ClassVar[bool] = False

    @classmethod
    def _declared_by(cls, scheduler: type[Scheduler]) -> type[Description]:
        return scheduler.vm_settings if cls.is_vm else scheduler

    @classmethod
    def _choices(cls) -> list[str]:
        return [name for name, each in SCHEDULERS.items() if each.in_guests or not cls.is_vm]

    @classmethod
    def known_keys(cls) -> Mapping[str, FieldInfo]:
        keys = dict(super().known_keys())
        for scheduler in added_schedulers():
            keys = {**cls._declared_by(scheduler).known_keys(), **keys}
        return keys

    @model_validator(mode="before")
    @classmethod
    def _name_first(cls, given: object) -> object:
        """An unknown scheduler explains its unknown keys, so it is the fault to report."""
        if not isinstance(given, Mapping) or "scheduler" not in given:
            return given
        if str(given["scheduler"]).strip().casefold() in cls._choices():
            return given
        return {key: value for key, value in given.items() if key in cls.model_fields}

    @field_validator("scheduler", mode="before", check_fields=False)
    @classmethod
    def _known_scheduler(cls, given: object) -> str:
        if (name := str(given).strip().casefold()) not in cls._choices():
            remedy = suggest(name, cls._choices())
            if remedy.endswith("?"):
                remedy += f" (the choices are {', '.join(cls._choices())})"
            raise ValueError(f"{given!r:.60} is not known; {remedy}{_NOT_LOADED}")
        return name

    @model_validator(mode="after")
    def _plain_values(self) -> Self:
        for key, value in (self.model_extra or {}).items():
            if not isinstance(value, str | int | float | list | dict):
                raise ValueError(f'"{key}" cannot be {value!r:.40}; write it as a file would')
        return self

    def settings_for(self, declared: type[D], where: str) -> D:
        """Those of its keys that `declared` has, checked, with the defaults of the others."""
        keys = declared.known_keys()
        stated = self.model_dump(mode="json", include=set(keys), exclude_unset=True)
        return declared.from_document(stated, where)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        written = handler(schema)
        table = handler.resolve_ref_schema(written)
        table["additionalProperties"] = False
        table["properties"]["scheduler"]["enum"] = cls._choices()
        for declared in map(cls._declared_by, added_schedulers()):
            if declared.model_fields:
                declared.model_rebuild()
                own = handler.resolve_ref_schema(handler(TypeAdapter(declared).core_schema))
                table["properties"] = own["properties"] | table["properties"]
        return written

    def __getstate__(self) -> dict[Any, Any]:
        """A worker process learns of the user's schedulers from the scenario that needs them."""
        name, keys = self.__dict__["scheduler"], set(self.model_extra or ())
        needed = [
            each
            for each in added_schedulers()
            if each.name == name or keys & self._declared_by(each).known_keys().keys()
        ]
        return super().__getstate__() | {"schedulers": needed}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        for scheduler in state["schedulers"]:
            register_scheduler(scheduler)
        super().__setstate__(state)
