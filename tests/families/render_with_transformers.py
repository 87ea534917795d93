"""Runs in vLLM's environment. Reads rows of arguments for `render`, and writes its results as of the time given."""

import json
import sys
from datetime import datetime

from transformers.utils.chat_template_utils import render_jinja_template


def render(template, messages, tools, variables, arguments_kind):
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        if arguments_kind == "mapping":
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    variables["strftime_now"] = datetime.fromisoformat(sys.argv[1]).strftime
    try:
        return render_jinja_template([messages], tools=tools, chat_template=template, **variables)[0][0]
    except Exception:
        return None


if __name__ == "__main__":
    json.dump([render(*row) for row in json.load(sys.stdin)], sys.stdout)
