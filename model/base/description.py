"""What every stored description shares: frozen fields, units, versions and readable errors."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.fields import FieldInfo

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.units import parse_duration, parse_period, write_duration


def _time_reader(parse: Callable[[str], int]) -> BeforeValidator:
    def read(value: object) -> int:
        if isinstance(value, str):
            return parse(value)
        if type(value) in (int, float) and value == 0:
            return 0
        number = value if type(value) in (int, float) else 10
        raise ValueError(f'a time needs quotes and a unit; write it like "{number}ms"')

    return BeforeValidator(read)


def _above_zero(nanoseconds: int) -> int:
    if nanoseconds <= 0:
        raise ValueError('must be above zero; write a time like "1ms"')
    return nanoseconds


_WRITTEN = PlainSerializer(write_duration, return_type=str)
_TEXT = WithJsonSchema({"type": "string", "examples": ["10ms", "1.5us"]})

Duration = Annotated[int, _time_reader(parse_duration), _WRITTEN, _TEXT]
"""Nanoseconds in memory, text with a unit in files."""
PositiveDuration = Annotated[Duration, AfterValidator(_above_zero)]
Period = Annotated[int, _time_reader(parse_period), AfterValidator(_above_zero), _WRITTEN, _TEXT]
"""A positive duration that may also be written as a rate."""
CoreNumber = Annotated[int, Field(ge=0, lt=limits.CORES, strict=True)]
Cores = Annotated[
    tuple[CoreNumber, ...], Field(min_length=1), AfterValidator(lambda c: tuple(sorted(set(c))))
]
Origin = Literal["measured", "published", "emulated"]
ConditionValue = int | float | str
Conditions = dict[str, ConditionValue]


def parse_condition(text: str) -> ConditionValue:
    """A condition's value as typed: a number if it reads as one, else a word."""
    for number in (int, float):
        try:
            value = number(text)
        except ValueError:
            continue
        if abs(value) < 1e18:
            return value
    return text.strip().casefold()


def _is_keyword(annotation: object) -> bool:
    return get_origin(annotation) is Literal or any(
        get_origin(option) is Literal for option in get_args(annotation)
    )


class Description(BaseModel):
    """A frozen value, checked on construction. Keys and keywords may be in any letter case."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
    )

    @classmethod
    def known_keys(cls) -> Mapping[str, FieldInfo]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        fields = cls.known_keys()
        tidied: dict[str, object] = {}
        for written, value in given.items():
            key = str(written).casefold().replace("-", "_")
            if key not in fields:
                raise ValueError(f'unknown key "{written}"; {suggest(key, fields)}')
            if key in tidied:
                raise ValueError(f'"{key}" is given twice; keep one')
            annotation = fields[key].annotation
            if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
                raise ValueError(f'"{key}" is not a switch; replace true or false with its value')
            keyword = isinstance(value, str) and _is_keyword(annotation)
            tidied[key] = value.strip().casefold() if keyword else value
        return tidied

    @classmethod
    def from_document(
        cls, document: Mapping[str, Any], where: str = "<document>", folder: Path | None = None
    ) -> Self:
        """Check a parsed file. Paths inside it are relative to `folder`."""
        try:
            return cls.model_validate(document, context={"folder": folder or Path.cwd()})
        except ValidationError as error:
            raise InputError(_explain(error, where)) from None

    def to_document(self) -> dict[str, Any]:
        """The keys that were given, as a file would hold them."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def _explain(error: ValidationError, where: str) -> str:
    lines = []
    for problem in error.errors()[:8]:
        key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        given = repr(problem["input"])[:60]
        match problem["type"]:
            case "value_error":
                text = problem["msg"].removeprefix("Value error, ")
            case "missing":
                text = "is missing; add it"
            case "literal_error" if key == "version":
                text = f"{given} is not known; write version = {problem['ctx']['expected']}"
            case "literal_error":
                choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "")
                remedy = suggest(str(problem["input"]), choices.split(", "))
                text = f"{given} is not known; {remedy}"
                text += f" (the choices are {choices})" if remedy.endswith("?") else ""
            case "model_type" | "dict_type":
                text = f"{given} is not a table; write it as [{key}] with its keys below"
            case "tuple_type" | "list_type":
                text = f"{given} is not a list; put it in square brackets"
            case _:
                text = f"{given} is not allowed; {problem['msg'].replace('Input', 'it')}"
        lines.append(": ".join(part for part in (where, key, text) if part))
    return "\n".join(lines)


def check_version(document: Mapping[str, Any], newest: int, where: str) -> None:
    """Refuse a file from a later release before its unknown keys cause a lesser message."""
    version = document.get("version")
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{where}: version: the file has format version {version}, and this hyperlag reads up "
            f"to version {newest}; upgrade hyperlag"
        )
