"""The messages of a traced request, read as the gateway read them."""

from gateway.apis.chat.decode import decode_chat
from gateway.apis.messages.decode import decode_messages
from gateway.apis.responses.decode import decode_responses
from gateway.core.errors import GatewayError
from gateway.core.turn import Message
from gateway.inspector.entry import Entry
from gateway.settings import Limits, Settings

# The gateway that wrote the trace may have allowed more than the defaults do.
_SETTINGS = Settings(limits=Limits(messages=2**31))


def messages_of(entry: Entry) -> tuple[Message, ...]:
    """Empty if the request has none, or was refused for them. No other field is read, so none can get in the way."""
    request = entry.request or {}
    try:
        if entry.api == "chat":
            return decode_chat({"messages": request.get("messages")}, _SETTINGS).turn.messages
        if entry.api.startswith("messages"):
            body = {"messages": request.get("messages"), "system": request.get("system"), "max_tokens": 1}
            return decode_messages(body, _SETTINGS).turn.messages
        if entry.api.startswith("responses"):
            body = {"input": request.get("input"), "instructions": request.get("instructions")}
            return decode_responses(body, _SETTINGS).turn.messages
    except GatewayError:
        pass
    return ()


def tool_names(entry: Entry) -> list[str]:
    tools = (entry.request or {}).get("tools")
    described = [tool.get("function", tool) for tool in tools if isinstance(tool, dict)] if type(tools) is list else []
    return [str(tool.get("name") or tool.get("type")) for tool in described if isinstance(tool, dict)]
