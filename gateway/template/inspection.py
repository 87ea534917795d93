"""What a template's source says about it."""

from dataclasses import dataclass

from jinja2 import nodes

_CASE_CHANGES = {"upper", "lower", "title", "capitalize"}
_JINJAS_OWN = {"loop", "range", "dict", "namespace", "caller", "varargs", "kwargs", "raise_exception", "strftime_now"}


@dataclass(frozen=True, slots=True)
class Edits:
    """What a template does to text, by which it could make a marker of what is none."""

    literals: frozenset[str]  # that it may write right before it
    removed: frozenset[str]  # from within it
    changes_case: bool


def edits_of(tree: nodes.Template) -> Edits:
    literals, removed, changes_case = set(), set(), False
    for node in tree.find_all(nodes.Expr):
        if isinstance(node, nodes.TemplateData):
            literals.add(node.data)
        elif isinstance(node, nodes.Const) and isinstance(node.value, str):
            literals.add(node.value)
        elif isinstance(node, nodes.Filter | nodes.Call):
            name = node.name if isinstance(node, nodes.Filter) else getattr(node.node, "attr", None)
            changes_case |= name in _CASE_CHANGES
            texts = [argument.value for argument in node.args if isinstance(argument, nodes.Const)]
            if name == "replace" and texts[1:] == [""]:
                removed.add(str(texts[0]))
    return Edits(frozenset(literals), frozenset(filter(None, removed)), changes_case)


def arguments_of(tree: nodes.Template) -> dict[str, list[str]]:
    """The variables that a caller may set, each with the texts that the template compares it with."""
    names = list(tree.find_all(nodes.Name))
    own = {name.name for name in names if name.ctx != "load"} | {macro.name for macro in tree.find_all(nodes.Macro)}
    # One that the template sets is an argument too, if that is only its default.
    guards = [test.node for test in tree.find_all(nodes.Test) if test.name in ("defined", "undefined")]
    guards += [each.node for each in tree.find_all(nodes.Filter) if each.name in ("default", "d") and each.node]
    own -= {guard.name for guard in guards if isinstance(guard, nodes.Name)}
    arguments: dict[str, list[str]] = {name.name: [] for name in names if name.name not in own | _JINJAS_OWN}
    for comparison in tree.find_all(nodes.Compare):
        left = comparison.expr
        if isinstance(left, nodes.Name) and left.name in arguments:
            texts = [each.value for each in comparison.find_all(nodes.Const) if isinstance(each.value, str)]
            arguments[left.name] = list(dict.fromkeys([*arguments[left.name], *texts]))
    return arguments


def separators_of(tree: nodes.Template) -> set[str]:
    """The texts at which it splits another."""
    constants = {
        each.target.name: each.node
        for each in tree.find_all(nodes.Assign)
        if isinstance(each.target, nodes.Name) and isinstance(each.node, nodes.Const)
    }
    found = set()
    for call in tree.find_all(nodes.Call):
        if call.args and getattr(call.node, "attr", None) in ("split", "rsplit", "partition", "rpartition"):
            given = constants.get(getattr(call.args[0], "name", ""), call.args[0])
            if isinstance(given, nodes.Const) and isinstance(given.value, str) and given.value.strip():
                found.add(given.value)
    return found


def may_change_values(tree: nodes.Template) -> bool:
    """Jinja's immutable sandbox lets `{% set m.key %}...{% endset %}` and `dict.update(m, ...)` write to a dict."""
    callees = {id(call.node) for call in tree.find_all(nodes.Call)}
    uses_the_class = any(each.name == "dict" and id(each) not in callees for each in tree.find_all(nodes.Name))
    return uses_the_class or any(block.find(nodes.NSRef) for block in tree.find_all(nodes.AssignBlock))
