"""From a file's bytes to YAML nodes, however an editor saved it. No error here quotes the file: it holds secrets."""

import codecs
import logging
import re

import yaml
from yaml.composer import Composer, ComposerError
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import Resolver

log = logging.getLogger(__name__)

NULL_TAG = "tag:yaml.org,2002:null"
_MARKED_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# `[${env:A}]` is not YAML, but everyone writes it. Unicode's noncharacters stand in for its marks during parsing.
_MARKS, _STAND_INS = "{}[],:?", "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5\ufdd6"
_REFERENCE = re.compile(r"""\$\{(?:[^\s{}'"]|\$\{[^\s{}'"]*\})*\}""")


class Mistake(Exception):
    def __init__(self, line: int | None, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class _Reader(Composer, CParser, Resolver):
    """libyaml's parser, which reads tabs as Go's does, under Python's composer, which deep nesting cannot crash."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        Resolver.__init__(self)


def decode(content: bytes) -> str:
    text = _decode(content).replace("\ufeff", "").rstrip("\x00\x1a")
    text = re.sub(r"\r*\n|\r", "\n", text)
    # A web page indents with no-break spaces.
    text = re.sub(r"(?m)^(?:[ \t\xa0]|-(?=[ \xa0]))+(?:[\w./-]+:\xa0+)?|^[\w./-]+:\xa0+|\xa0+$", _plain_spaces, text)
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]", text):
        raise Mistake(text.count("\n", 0, control.start()) + 1, "this is not YAML text: it holds a control character")
    return text


def _plain_spaces(match: re.Match[str]) -> str:
    return match[0].replace("\xa0", " ")


def _decode(content: bytes) -> str:
    encoding = next((name for mark, name in _MARKED_ENCODINGS if content.startswith(mark)), None)
    if encoding is None and content[:2].count(0) == 1:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        if encoding:
            raise Mistake(None, f"this is not valid {encoding.upper()}; save it as UTF-8") from None
    log.warning("The configuration is not in UTF-8, so it is read as Windows-1252")
    return content.decode("cp1252", "replace")


def parse(text: str) -> yaml.Node | None:
    """The file's one document. Read its scalars with `text_of`."""
    if fence := re.search(r"(?m)^```", text):
        raise Mistake(text.count("\n", 0, fence.start()) + 1, "remove the ``` lines, which are Markdown and not YAML")
    text = _REFERENCE.sub(lambda match: match[0].translate(str.maketrans(_MARKS, _STAND_INS)), text)
    try:
        return _compose(text)
    except Mistake as mistake:
        if "\t" not in text:
            raise
        return _compose_with_tabs(text, mistake)


def text_of(node: yaml.Node) -> str:
    return str(node.value).translate(str.maketrans(_STAND_INS, _MARKS))


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _compose(text: str) -> yaml.Node | None:
    try:
        documents = [node for node in yaml.compose_all(text, _Reader) if node.tag != NULL_TAG]  # type: ignore[arg-type]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise Mistake(line, f"this is not valid YAML: {_describe(error)}") from None
    except (yaml.YAMLError, UnicodeError, RecursionError):
        raise Mistake(None, "this is not valid YAML") from None
    if len(documents) > 1:
        raise Mistake(line_of(documents[1]), "a second YAML document starts here; keep only one")
    return documents[0] if documents else None


def _describe(error: yaml.MarkedYAMLError) -> str:
    if isinstance(error, ComposerError):  # whose text quotes the name, which may be a password that starts with *
        return "an alias has no anchor, or an anchor is given twice; put quotes around a value that starts with * or &"
    if error.context and error.context_mark:
        return f"{error.problem}, {error.context} that starts on line {error.context_mark.line + 1}"
    return str(error.problem)


def _compose_with_tabs(text: str, mistake: Mistake) -> yaml.Node | None:
    """YAML forbids indenting with tabs. They are read when each usual width that makes sense gives one meaning."""
    readings = {}
    for width in (2, 4, 8):
        try:
            document = _compose(_expand_tabs(text, width))
        except Mistake as remaining:
            mistake = remaining
        else:
            readings[repr(document)] = document
    if len(readings) == 1:
        return readings.popitem()[1]
    if tab := re.search(r"(?m)^ *\t[ \t]*[^\s#]", text):
        raise Mistake(text.count("\n", 0, tab.start()) + 1, "this line is indented with a tab; indent with spaces")
    raise mistake


def _expand_tabs(text: str, width: int) -> str:
    return re.sub(r"(?m)^(?:[ \t]|-(?=[ \t]))+", lambda indent: indent[0].expandtabs(width), text)
