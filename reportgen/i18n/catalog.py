"""Loading of layout templates and message catalogs, with the overrides from --templates."""

import re
import tomllib
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from reportgen.errors import OptionError, format_list, quote_text, suggest_name

BUILT_IN_DIRECTORY = Path(str(resources.files("reportgen.templates")))
TEMPLATE_SUBDIRECTORIES = ("text", "html", "email", "pdf", "markdown", "wiki")
# The Jinja source of a message, or the source of each of its variants by name.
type Message = str | dict[str, str]


def _mark_option_names(text: str) -> Markup:
    """Escape `text` and wrap each --option in a span, so that CSS can prevent line breaks at its hyphens."""
    return Markup(re.sub(r"(?<!\S)--[a-z][a-z-]{1,24}\b", r'<span class="option">\g<0></span>', str(escape(text))))


def list_override_files(directory: Path) -> list[Path]:
    """Return the sorted template files in `directory`, excluding editor backups."""
    paths = (path for name in TEMPLATE_SUBDIRECTORIES for path in (directory / name).glob("*.*"))
    return sorted(path for path in paths if not path.name.endswith("~"))


class TemplateLoader:
    """Loads templates and messages from `override_directory`, falling back to the built-in ones.

    An overriding layout replaces the whole file. An overriding catalog replaces only the messages that it defines.
    """

    def __init__(self, override_directory: Path | None) -> None:
        self.override_directory = override_directory
        self._search_path = [*filter(None, [override_directory]), BUILT_IN_DIRECTORY]
        self.environment = jinja2.Environment(
            # The prefix "default/" lets an override extend the template that it replaces.
            loader=jinja2.ChoiceLoader(
                [
                    jinja2.PrefixLoader({"default": jinja2.FileSystemLoader(BUILT_IN_DIRECTORY)}),
                    jinja2.FileSystemLoader(self._search_path),
                ]
            ),
            autoescape=jinja2.select_autoescape(["html", "xml"]),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        self.environment.filters["unbroken"] = _mark_option_names
        self._message_overrides: dict[str, Message] = {}
        if override_directory:
            _validate_override_directory(override_directory)
            self._load_message_overrides(override_directory)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_template_loader, (self.override_directory,)

    def find_path(self, name: str) -> Path:
        """Return the path of the template `name`, preferring an override."""
        return next(directory / name for directory in self._search_path if (directory / name).is_file())

    def read_text(self, name: str) -> str:
        """Return the contents of the template `name`, without rendering it."""
        path = self.find_path(name)
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise OptionError(f"{path} is not UTF-8 text. Save it with UTF-8 encoding.") from None

    def get_message_source(self, message_id: str, variants: Sequence[str | None]) -> str:
        """Return the Jinja source of `message_id`, or that of its `variants` joined by spaces.

        An override that is a single string replaces all variants.
        """
        namespace, _, name = message_id.partition(".")
        built_in = _load_built_in_catalog(namespace)[name]
        override = self._message_overrides.get(message_id)
        if isinstance(override, str):
            return override
        if isinstance(built_in, str):
            return built_in
        sources = built_in | (override or {})
        return " ".join(sources[str(variant)] for variant in variants)

    def render_template(self, name: str, **values: Any) -> str:
        """Render the layout template `name` with `values`."""
        with self.locate_errors():
            return self.environment.get_template(name).render(values)

    @contextmanager
    def locate_errors(self, message_id: str | None = None) -> Iterator[None]:
        """Convert an exception caused by an override into an OptionError with its file and line.

        `message_id` is the message being rendered, or None for a layout template.
        """
        try:
            yield
        except OptionError:
            raise
        except Exception as error:
            if self.override_directory is None:
                raise
            locations = [
                f"{frame.filename}, line {frame.lineno}"
                for frame in traceback.extract_tb(error.__traceback__)
                if Path(frame.filename).is_relative_to(self.override_directory)
            ]
            if message_id is not None and message_id in self._message_overrides:
                locations.append(self._find_message_location(message_id))
            if not locations and (message_id or not isinstance(error, jinja2.TemplateError | UnicodeError)):
                raise
            raise OptionError(f"{locations[-1] if locations else self.override_directory}: {error}") from None

    def _load_message_overrides(self, directory: Path) -> None:
        for path in sorted((directory / "text").glob("*.toml")):
            try:
                catalog = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            except (ValueError, OSError) as error:
                raise OptionError(f"{path}: {error}") from None
            for name, message in catalog.items():
                self._add_message_override(path.stem, name, message)

    def _add_message_override(self, namespace: str, name: str, message: Any) -> None:
        """Register `message` as the override of `namespace`.`name`, after validating its name, variants and syntax."""
        message_id = f"{namespace}.{name}"
        catalog = _load_built_in_catalog(namespace)
        sources = list(message.values()) if isinstance(message, dict) else [message]
        if name not in catalog or not all(isinstance(source, str) for source in sources):
            location = self._find_message_location(message_id)
            raise OptionError(
                f"{location}: {quote_text(name)} is not a built-in message name with a string value."
                f"{suggest_name(name, catalog)}"
            )
        known_variants = list(catalog[name]) if isinstance(catalog[name], dict) else []
        for variant in message if isinstance(message, dict) else ():
            if variant not in known_variants:
                location = self._find_message_location(message_id)
                raise OptionError(
                    f"{location}: {quote_text(name)} has no variant {quote_text(variant)}."
                    f"{suggest_name(variant, known_variants)}"
                )
        self._message_overrides[message_id] = message
        with self.locate_errors(message_id):
            for source in sources:
                self.environment.parse(source)

    def _find_message_location(self, message_id: str) -> str:
        """Return "PATH, line N" for the definition of `message_id`."""
        namespace, _, name = message_id.partition(".")
        path = self.find_path(f"text/{namespace}.toml")
        text = path.read_text(encoding="utf-8-sig")
        match = re.search(rf"^[ \t\[\"']*{re.escape(name)}\b", text, re.MULTILINE)
        line_number = text.count("\n", 0, match.start() if match else 0) + 1
        return f"{path}, line {line_number}"


def _validate_override_directory(directory: Path) -> None:
    """Raise OptionError if `directory` is missing, has no templates, or has a file with a misspelled name."""
    if not directory.is_dir():
        raise OptionError(f"--templates: there is no directory {directory}.")
    paths = list_override_files(directory)
    if not paths:
        raise OptionError(
            f"--templates: {directory} must contain files in one of the subdirectories "
            f"{format_list(TEMPLATE_SUBDIRECTORIES)}."
        )
    for path in paths:
        built_in_names = [built_in.name for built_in in (BUILT_IN_DIRECTORY / path.parent.name).glob("*.*")]
        if path.name in built_in_names:
            continue
        # A layout with an unrelated name is allowed, because an override may include it.
        if path.suffix == ".toml" or get_close_matches(path.name, built_in_names, cutoff=0.85):
            raise OptionError(f"{path} overrides no built-in template.{suggest_name(path.name, built_in_names)}")


@cache
def _load_built_in_catalog(namespace: str) -> dict[str, Message]:
    return tomllib.loads((BUILT_IN_DIRECTORY / "text" / f"{namespace}.toml").read_text(encoding="utf-8"))


@cache
def _get_built_in_loader() -> TemplateLoader:
    return TemplateLoader(None)


def get_template_loader(override_directory: Path | None) -> TemplateLoader:
    """Return a loader for `override_directory`, or the built-in loader if it is None.

    The built-in loader is cached, so that each template compiles once. Overrides may change, so they are read again.
    """
    return TemplateLoader(override_directory.absolute()) if override_directory else _get_built_in_loader()
