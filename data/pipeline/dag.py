"""Which processes feed which, from the DOT file that `nextflow run -with-dag` writes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise

from forerun.data.errors import InputError, first_few, quoted
from forerun.data.files import Location, decode, load, name_of

_HOW = "run Nextflow with `-with-dag dag.dot`, adding `-preview` to run no task"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_ID = rf"(?:\w++|{_STRING})"
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)|#[^\n]*+"
_GRAPH = re.compile(rf"(?:\s|{_COMMENT})*+(?:strict\s++)?digraph\b\s*+{_ID}?\s*+\{{", re.IGNORECASE)
# Nextflow does not escape the quotes in a channel's label, so a lone one is passed over.
_STATEMENT = re.compile(
    rf"{_COMMENT}|(?P<nodes>{_ID}(?:\s*+->\s*+{_ID})*+)"
    rf"\s*+(?:\[(?P<attributes>(?:{_STRING}|[^\]])*+)\]?)?"
)
_ATTRIBUTE = re.compile(rf"(\w++)\s*+=\s*+({_ID})|{_ID}")


def read_dag(path: Location, processes: Collection[str]) -> dict[str, set[str]]:
    """For each of `processes` that the graph has, those of them that feed it directly.

    The way between two may lead through channel operators, and through processes that never ran.
    """
    name = name_of(path)
    labels, sources = _parse(_statements(path, name))
    by_label = _match(set(labels.values()), set(processes))
    process_at = {node: by_label[label] for node, label in labels.items() if label in by_label}
    if not process_at:
        found = first_few([quoted(label) for label in sorted(set(labels.values()))]) or "none"
        raise InputError(
            f"{name}: the graph shares no process with the trace. It has {found}, and the trace "
            f"has {first_few([quoted(process) for process in sorted(set(processes))])}; "
            "give the graph of the same pipeline"
        )

    parents: dict[str, set[str]] = {process: set() for process in process_at.values()}
    for node, process in process_at.items():
        visited, pending = {node}, [node]
        while pending:
            for source in sources.get(pending.pop(), set()) - visited:
                visited.add(source)
                if source not in process_at:
                    pending.append(source)
                elif process_at[source] != process:
                    parents[process].add(process_at[source])
    return parents


def _statements(path: Location, name: str) -> str:
    """The text between the graph's braces."""
    content = load(path, name)
    try:
        text, _ = decode(content, name)
    except InputError:  # An image, which gets the same advice as a web page.
        text = ""
    if not (opening := _GRAPH.match(text)):
        raise InputError(
            f"{name}: expected a graph in DOT format, which starts with 'digraph'. Nextflow "
            f"writes HTML with a Mermaid diagram unless the name ends in .dot; {_HOW}"
        )
    if not text.rstrip().endswith("}"):
        raise InputError(f"{name}: the graph is cut short, with no closing brace; {_HOW}")
    return text[opening.end() :]


def _parse(text: str) -> tuple[dict[str, str], dict[str, set[str]]]:
    """The label of each node that is a process, and the nodes with an edge into each node."""
    attributes: defaultdict[str, dict[str, str]] = defaultdict(dict)
    sources: defaultdict[str, set[str]] = defaultdict(set)
    for statement in _STATEMENT.finditer(text):
        nodes = [node.strip('"') for node in re.findall(_ID, statement["nodes"] or "")]
        for source, target in pairwise(nodes):
            sources[target].add(source)
        if len(nodes) == 1 and nodes[0] not in ("graph", "node", "edge"):
            pairs = _ATTRIBUTE.findall(statement["attributes"] or "")
            attributes[nodes[0]].update((key, value.strip('"')) for key, value in pairs)
    labels = {
        node: given["label"]
        for node, given in attributes.items()
        if given.get("label") and given.get("shape") not in ("point", "circle")
    }
    return labels, sources


def _match(labels: set[str], processes: set[str]) -> Mapping[str, str]:
    """The process for each label: its equal, or the only one that differs by workflow prefixes."""
    exact = labels & processes
    by_simple_name = defaultdict(list)
    for process in processes - exact:
        by_simple_name[process.rpartition(":")[2]].append(process)
    pairs = [
        (label, process)
        for label in labels - exact
        for process in by_simple_name[label.rpartition(":")[2]]
        if label.endswith(f":{process}") or process.endswith(f":{label}")
    ]
    uses = Counter(name for pair in pairs for name in pair)
    unique = {label: process for label, process in pairs if uses[label] == uses[process] == 1}
    return unique | {label: label for label in exact}
