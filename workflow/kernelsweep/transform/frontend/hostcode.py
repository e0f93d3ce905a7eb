"""Separates the host code of a .cu file from its device code, without the host's headers."""

import re
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass

from kernelsweep.transform.frontend.macros import STRING
from kernelsweep.transform.frontend.preprocessor import Span

WORD = re.compile(r"\b[A-Za-z_]\w*")
_DELIMITER = re.compile(rf"{STRING}|[{{}}();]", re.DOTALL)
_SCOPE = re.compile(r'\s*(?:(?:inline\s+)?namespace\b[\w\s:]*|extern\s*"C(?:\+\+)?"\s*)\Z')
_DEVICE = re.compile(r"\b__(?:global|device|constant|shared|managed)__\b")
_ATTRIBUTE = re.compile(
    r"\b(?:__attribute__|__(?:builtin_)?align__|alignas|__launch_bounds__)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
)
_STANDARD_ATTRIBUTE = re.compile(r"\[\[[^\]]*\]\]")
TEMPLATE = re.compile(r"\btemplate\s*<(?:[^<>]|<[^<>]*>)*>")
_TYPE = re.compile(r"\s*(?:typedef|using|struct|class|union|enum)\b")
_DECLARED = re.compile(r"\b([A-Za-z_]\w*)\s*(?=[=;,\[({<]|:(?!:)|\)\s*\()")
_DEVICE_NAMESPACE = re.compile(r"\b(?:cooperative_groups|nvcuda)\b")
_FUNCTION = re.compile(r"\A(?!.*\boperator\b).*[\s*&](\w+)\s*(?:<.*>\s*)?\Z", re.DOTALL)
OPENCL_KEYWORD = re.compile(r"\b(?:__)?(?:kernel|global|local|constant|private)\b")
_BODY = re.compile(r"\{[^{}]*\}")


@dataclass(frozen=True)
class _Declaration:
    span: Span
    text: str
    function: bool


def find_host_spans(
    code: str, entry_text: str = "", entries_only: bool = False, missing_names: Set[str] = frozenset()
) -> list[Span]:
    """Return the file-scope declarations that neither device code nor the names in `entry_text` depend on.

    With `entries_only`, a device function is kept only if those names depend on it. The declarations of
    `missing_names` are device code even without an annotation, as they are for NVRTC's `-default-device`.
    """
    declarations = list(_split_declarations(code))
    by_name: dict[str, list[_Declaration]] = {}
    kept: list[_Declaration] = []
    for declaration in declarations:
        if _DEVICE.search(declaration.text) and (
            declaration.function or "{" not in declaration.text or not _is_type_declaration(declaration.text)
        ):
            name = get_function_name(declaration.text) if entries_only and declaration.function else None
            (by_name.setdefault(name, []) if name else kept).append(declaration)
        elif re.match(r"\s*using\s+namespace\b", declaration.text):
            if re.search(
                rf"\bnamespace\s+{WORD.findall(declaration.text)[-1]}\s*\{{", code
            ) or _DEVICE_NAMESPACE.search(declaration.text):
                kept.append(declaration)
        elif missing_names and not missing_names.isdisjoint(_get_declared_names(declaration)):
            kept.append(declaration)
        else:
            for name in _get_device_usable_names(declaration):
                by_name.setdefault(name, []).append(declaration)
    kept += [declaration for name in WORD.findall(entry_text) for declaration in by_name.pop(name, ())]
    for declaration in kept:
        kept += [other for name in set(WORD.findall(declaration.text)) for other in by_name.pop(name, ())]
    spans = {declaration.span for declaration in kept}
    return [declaration.span for declaration in declarations if declaration.span not in spans]


def find_dependency_spans(code: str, text: str, functions: bool) -> list[Span]:
    """Return the declarations that `text` names, transitively. Functions are followed only if `functions`."""
    by_name: dict[str, list[_Declaration]] = {}
    for declaration in _split_declarations(code):
        if functions or not declaration.function or "constexpr" in declaration.text.partition("(")[0]:
            for name in _get_declared_names(declaration):
                by_name.setdefault(name, []).append(declaration)
    dependencies = [declaration for name in WORD.findall(text) for declaration in by_name.pop(name, ())]
    for declaration in dependencies:
        dependencies += [other for name in WORD.findall(declaration.text) for other in by_name.pop(name, ())]
    return [declaration.span for declaration in dependencies]


def find_unrelated_spans(code: str, is_in_header: Callable[[int], bool], used_text: str) -> list[Span]:
    """Return the types and functions of OpenCL headers that share no declared name with device code.

    Such declarations serve a host program that includes the header too. `used_text` counts as device code.
    """
    candidates: dict[Span, tuple[set[str], set[str]]] = {}
    used_words, device_names = set(WORD.findall(used_text)), set[str]()
    for declaration in _split_declarations(code):
        words, names = set(WORD.findall(declaration.text)), _get_declared_names(declaration)
        is_portable = (
            declaration.function or _is_type_declaration(declaration.text)
        ) and not OPENCL_KEYWORD.search(declaration.text)
        if is_portable and names and is_in_header(declaration.span[0]):
            candidates[declaration.span] = words, names
        else:
            used_words |= words
            device_names |= names
    while related := [
        span for span, (words, names) in candidates.items() if names & used_words or words & device_names
    ]:
        for words, names in map(candidates.pop, related):
            used_words |= words
            device_names |= names
    return list(candidates)


def _get_declared_names(declaration: _Declaration) -> set[str]:
    """Return the names that `declaration` declares, including host functions and host variables."""
    if _is_type_declaration(declaration.text) and not declaration.function:
        return _get_device_usable_names(declaration)
    head = re.split(r"[=({\[;]", _strip_attributes(declaration.text), maxsplit=1)[0]
    if re.search(r"\boperator\b", head):
        return {"operator"}
    if declaration.function:
        return set(WORD.findall(head)[-1:])
    return {*WORD.findall(head)[-1:], *re.findall(r",\s*(\w+)\s*[=({\[]", declaration.text)}


def _split_declarations(code: str) -> Iterator[_Declaration]:
    start = depth = 0
    is_function = False
    for match in _DELIMITER.finditer(code):
        delimiter, end = match[0], match.end()
        if depth == 0 and (
            delimiter == "}" or (delimiter == "{" and _SCOPE.match(code, start, match.start()))
        ):
            start = end
            continue
        if depth == 0 and delimiter == "{":
            head = _strip_attributes(code[start:end])
            is_function = "(" in head and ("operator" in head or "=" not in head.partition("(")[0])
        depth += (delimiter in "({") - (delimiter in ")}")
        if depth == 0 and (delimiter == ";" or (delimiter == "}" and is_function)):
            text = code[start:end]
            # A `#pragma pack` before a declaration is not part of it.
            text = re.sub(r"\A(?:\s|#[^\n]*)*", "", text)
            yield _Declaration((end - len(text), end), text, is_function)
            start, is_function = end, False


def get_function_name(text: str) -> str | None:
    """Return the name of the function in `text`; None for an operator or an out-of-class method."""
    match = _FUNCTION.search(_strip_attributes(text).partition("(")[0])
    return match[1] if match else None


def _strip_attributes(text: str) -> str:
    return TEMPLATE.sub("", _STANDARD_ATTRIBUTE.sub("", _ATTRIBUTE.sub("", text)))


def _is_type_declaration(text: str) -> bool:
    return bool(_TYPE.match(TEMPLATE.sub("", text)))


def _get_device_usable_names(declaration: _Declaration) -> set[str]:
    """Return the declared names that device code can use: none for a host function or a host variable."""
    text = _strip_attributes(declaration.text)
    head = re.split(r"[=({]", text, maxsplit=1)[0]
    if declaration.function:
        return set(WORD.findall(head)[-1:]) if "constexpr" in head else set()
    if re.match(r"\s*(?:typedef\s+)?enum\b", text):
        return set(WORD.findall(text)) - {"typedef", "enum", "class", "int", "unsigned"}
    if re.match(r"\s*(?:typedef|using|namespace)\b|\s*(?:struct|class|union)\s+\w+\s*[:;{<]", text):
        while _BODY.search(text):
            text = _BODY.sub(";", text)
        return set(_DECLARED.findall(text.partition("=")[0] + ";")) - {"struct", "union"}
    if re.search(r"\b(?:const|constexpr)\b", head) and "=" in text and not re.search(r"\bstd\b|\*", head):
        return set(re.findall(r"(\w+)\s*(?:\[[^=;]*\]\s*)?=", text))
    return set()
