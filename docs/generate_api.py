"""Writes docs/api.md from the signatures and docstrings of the public names: python docs/generate_api.py

It parses the source without importing it, so annotations appear as written and no dependency is needed.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LINE_LENGTH = 100

# Each of these packages lists its public names in `__init__.pyi`.
PACKAGES = {"Training and detection": "silt_jax", "Removal": "silt_jax.removal", "Scoring": "silt_jax.scoring"}
UTILITIES = (
    "silt_jax.images.read_photo",
    "silt_jax.images.to_bytes",
    "silt_jax.scenes.generate",
    "silt_jax.tfds_builders.demo.write_scenes",
)
PUBLIC_METHODS = {
    "Detector": ("__call__", "probabilities", "image_size", "get_apply_fn"),
    "Remover": ("__call__", "get_apply_fn"),
    "Server": ("allow_host", "stop"),
    "Recipe": ("start", "score", "decide", "confirm", "schedule", "local_view"),
}
HEADER = """# API reference

`python docs/generate_api.py` generates this page from the docstrings. `help(NAME)` also shows their examples. Array
annotations use jaxtyping's notation: `Float[Array, "*batch h w"]` has any leading axes, then height and width."""

Definition = ast.FunctionDef | ast.ClassDef


def find_source(module: str) -> Path:
    path = ROOT.joinpath(*module.replace("silt_jax.tfds_builders", "tfds_builders").split("."))
    candidates = (path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py"))
    return next(filter(Path.exists, candidates))


def parse_module(module: str) -> list[ast.stmt]:
    return ast.parse(find_source(module).read_text(encoding="utf-8")).body


def find_definition(qualified_name: str) -> Definition:
    """Returns the function or class that `qualified_name` refers to, following re-exports."""
    module, _, name = qualified_name.rpartition(".")
    for node in reversed(parse_module(module)):  # An implementation follows its overloads.
        if isinstance(node, Definition) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and any(alias.name == name for alias in node.names):
            # Only a package's `__init__` has relative imports.
            return find_definition(f"{module}.{node.module}.{name}" if node.level else f"{node.module}.{name}")
    raise LookupError(f"{qualified_name} is not a function or a class.")


def list_public_names(package: str) -> list[str]:
    """Returns the qualified names that the package's stub exports, except submodules."""
    imports = [node for node in parse_module(package) if isinstance(node, ast.ImportFrom) and node.module]
    return sorted((f"{package}.{alias.name}" for node in imports for alias in node.names), key=str.lower)


def format_parameter(parameter: ast.arg, default: ast.expr | None = None) -> str:
    return ast.unparse(parameter) + (f" = {ast.unparse(default)}" if default else "")


def format_signature(function: ast.FunctionDef) -> str:
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [text for text in map(format_parameter, positional, defaults) if text != "self"]
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append("*" + (format_parameter(arguments.vararg) if arguments.vararg else ""))
    parameters += map(format_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append("**" + format_parameter(arguments.kwarg))
    suffix = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    signature = f"{function.name}({', '.join(parameters)}){suffix}"
    if len(signature) > LINE_LENGTH:
        signature = f"{function.name}(\n" + "".join(f"    {text},\n" for text in parameters) + f"){suffix}"
    return signature


def format_docstring(definition: Definition) -> Iterator[str]:
    """Yields the Markdown blocks of a Google-style docstring, without its examples."""
    description, *parts = re.split(r"(?m)^([A-Z][a-z]+):\n", ast.get_docstring(definition) or "")
    if description.strip():
        yield description.strip()
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        text = textwrap.dedent(body).strip()
        if title in ("Args", "Attributes", "Raises"):
            entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", text))
            yield f"**{title}**"
            yield "\n".join("- " + re.sub(r"^([\w*, ]+):", r"`\1`:", entry) for entry in entries)
        elif not title.startswith("Example"):
            yield f"**{title}:** {text}"


def render_definition(qualified_name: str, definition: Definition, heading: str = "###") -> Iterator[str]:
    yield f"{heading} `{qualified_name}`"
    if isinstance(definition, ast.FunctionDef):
        is_property = "property" in map(ast.unparse, definition.decorator_list)
        signature = format_signature(definition)
        yield f"```python\n{signature.replace('() ->', ':') if is_property else signature}\n```"
    elif fields := [ast.unparse(node) for node in definition.body if isinstance(node, ast.AnnAssign)]:
        yield "\n".join(["```python", *fields, "```"])
    yield from format_docstring(definition)
    methods = {node.name: node for node in definition.body if isinstance(node, ast.FunctionDef)}
    for name in PUBLIC_METHODS.get(definition.name, ()):
        yield from render_definition(f"{definition.name}.{name}", methods[name], "####")


def render_page() -> str:
    sections = {title: list_public_names(package) for title, package in PACKAGES.items()}
    blocks = [HEADER]
    for title, names in {**sections, "Utilities": UTILITIES}.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += render_definition(name, find_definition(name))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    (ROOT / "docs/api.md").write_text(render_page(), encoding="utf-8")
