from gateway.apis.agents import codex_needs_it_streamed
from gateway.apis.endpoint import Encoder, TurnEndpoint
from gateway.apis.exchange import Exchange
from gateway.apis.responses.decode import decode_responses
from gateway.apis.responses.encode import FIELD_NAMES, ResponsesEncoder
from gateway.apis.responses.output import echo, new_response
from gateway.apis.typed import in_own_terms
from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.record import Record
from gateway.core.turn import Json, Turn
from gateway.planning.plan import Plan


class Responses(TurnEndpoint):
    api = "responses"
    path = "/v1/responses"

    def decode(self, body: Json) -> Turn:
        return decode_responses(body, self.settings)

    def encoder(self, plan: Plan, record: Record) -> Encoder:
        return ResponsesEncoder(new_response() | echo(plan), plan.tools, record.usage)

    def fails_in_stream(self, error: GatewayError, exchange: Exchange) -> bool:
        return exchange.streaming or codex_needs_it_streamed(error, exchange.headers)

    def error_body(self, error: GatewayError) -> Json:
        return super().error_body(in_own_terms(error, FIELD_NAMES))

    def error_event(self, error: GatewayError) -> bytes:
        # Stream helpers refuse any event before response.created, and would hide the cause.
        encoder = ResponsesEncoder(new_response(), {}, Usage())
        return encoder.start() + encoder.fail(error)
