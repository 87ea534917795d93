"""The call formats that models fall into when they stray from their own."""

from gateway.profiles.schema import Calls

_FUNCTION = "<function={name}>\n{arguments}</function>"
_NAME_FIRST = "{name}{arguments}"

KINDRED = [
    Calls(
        forms=["{object}", '{ "type" : "function" , "function" : {object} }', _FUNCTION, _NAME_FIRST],
        separator=",",
    ),
    Calls(forms=[_NAME_FIRST], arguments="python", begin="[", begin_optional=True, separator=",", end="]"),
    Calls(forms=[_FUNCTION], arguments="tags", parameter="<parameter={key}>\n{value}\n</parameter>\n"),
    Calls(
        forms=['<invoke name="{name}">{arguments}</invoke>'],
        arguments="tags",
        parameter='<parameter name="{key}">{value}</parameter>',
    ),
    Calls(forms=[_NAME_FIRST], arguments="tags", parameter="<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"),
]
