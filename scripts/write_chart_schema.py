"""Writes the config file's keys into the chart's values.schema.json. `make chart-schema` runs it."""

import json
import textwrap
from pathlib import Path

from gateway.settings import Settings

SCHEMA_FILE = Path(__file__).parents[1] / "deploy" / "helm" / "values.schema.json"
# The file's last definition. What stands before it is written by hand.
HEADING = '    "gatewayConfig": '
NOTE = "Written by `make chart-schema`, from gateway/settings.py."


def keys_only(schema, definitions):
    """Types are left to the gateway, which takes several spellings of most values."""
    if reference := schema.get("$ref"):
        return keys_only(definitions[reference.rpartition("/")[2]], definitions)
    kept = {}
    for branch in schema.get("anyOf", ()):
        kept |= keys_only(branch, definitions)
    if "properties" in schema:
        properties = {name: keys_only(value, definitions) for name, value in schema["properties"].items()}
        if "n" in properties:
            properties["false"] = {}  # what Helm makes of an `n` with no quotes; the chart turns it back
        return {"additionalProperties": False, "properties": properties}
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict) and (inner := keys_only(schema[keyword], definitions)):
            kept[keyword] = inner
    return kept


def schema_text():
    settings = Settings.model_json_schema()
    generated = json.dumps({"description": NOTE} | keys_only(settings, settings["$defs"]), indent=2)
    by_hand, heading, _ = SCHEMA_FILE.read_text().partition(HEADING)
    return f"{by_hand}{heading}{textwrap.indent(generated, '    ').lstrip()}\n  }}\n}}\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text())
