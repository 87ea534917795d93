"""What a template's source says about what to try on it."""

from jinja2 import nodes

_JINJAS_OWN = {"loop", "range", "dict", "namespace", "caller", "varargs", "kwargs", "raise_exception", "strftime_now"}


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
