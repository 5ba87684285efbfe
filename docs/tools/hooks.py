"""MkDocs' hooks: they add the README and the API reference, and make the repository's links work in the site."""

import posixpath
import re
import shutil
from pathlib import Path

import reference
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
STUBS = ROOT / "build" / "stubs"
RELATIVE_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[\w./-]+(?=(?:#[\w-]+)?\))")
OUTSIDE_DOCS = {"index.md": "README.md", "contributing.md": "CONTRIBUTING.md"}


def _reference_uri(title):
    return f"reference/{re.sub(r'[^a-z]+', '-', title.lower())}.md"


@event_priority(100)  # mkdocstrings looks for the stubs in its own hook
def on_config(config):
    shutil.rmtree(STUBS, ignore_errors=True)
    for path, source in reference.stubs().items():
        (STUBS / path).parent.mkdir(parents=True, exist_ok=True)
        (STUBS / path).write_text(source, "utf-8")
    entries = next(section["API reference"] for section in config.nav if "API reference" in section)
    for section, pages in reference.pages().items():
        entries.append({section: [{title: _reference_uri(title)} for title in pages]})


def _target(link, page_uri):
    """The path in the repository that a page's link names."""
    source = OUTSIDE_DOCS.get(page_uri, f"docs/{page_uri}")
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _uri(path):
    """Where a file of the repository is in the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return next((uri for uri, source in OUTSIDE_DOCS.items() if source == path), f"source/{path}.md")


def on_files(files, config):
    for uri, path in OUTSIDE_DOCS.items():
        files.append(File.generated(config, uri, abs_src_path=str(ROOT / path)))
    pages = files.documentation_pages()
    linked = {_target(link, page.src_uri) for page in pages for link in RELATIVE_LINK.findall(page.content_string)}
    for path in sorted(linked):
        if _uri(path).startswith("source/"):
            code = f"````{Path(path).suffix[1:]}\n{(ROOT / path).read_text('utf-8')}````"
            content = f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n{code}\n"
            files.append(File.generated(config, _uri(path), content=content, inclusion=InclusionLevel.NOT_IN_NAV))
    for pages in reference.pages().values():
        for title, content in pages.items():
            files.append(File.generated(config, _reference_uri(title), content=content))


def on_page_markdown(markdown, page, **_):
    uri = page.file.src_uri
    if uri.startswith("source/"):
        return markdown
    folder = posixpath.dirname(uri) or "."
    return RELATIVE_LINK.sub(lambda link: posixpath.relpath(_uri(_target(link[0], uri)), folder), markdown)
