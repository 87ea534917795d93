"""The metrics. Their names and labels are public: see docs/observability.md."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from gateway.core.names import Change, Repair
from gateway.core.record import CLIENT_LEFT, Record

_WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
_GAPS = (0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5)
_WORK = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)

# These series begin at 0, because rate() cannot see the event that brings a series into being.
_STATUSES = (200, 400, CLIENT_LEFT, 500, 502, 503, 504)
_UNROUTED_STATUSES = (400, 401, 404, 413, 429, 500, 503)
_REASONS = ("stop", "length", "tool_calls")
_PARTS = ("reasoning", "content", "call")
_CAUSES = ("cut", "no_structure", "unclosed", "invalid_json", "unknown_tool", "schema")
_REDRAW_OUTCOMES = ("kept", "failed")
_KINDS = ("prompt", "cached", "reasoning", "answer")


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"gateway_{name}", meaning, ["model", "api", *labels], registry=registry)

        def seconds(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"gateway_{name}_seconds", meaning, ["model", "api"], registry=registry, buckets=buckets)

        self.requests = counter("requests", "Requests that have ended, by the status of their outcome.", "status")
        self.finishes = counter("finishes", "Choices that have finished.", "reason")
        self.tokens = counter("tokens", "Tokens. The cached ones are a part of the prompt's.", "kind")
        self.retries = counter("upstream_retries", "Requests sent to vLLM again.")
        self.resumes = counter("resumes", "Choices that were carried on after their replica broke off.")
        self.changes = counter("request_changes", "Changes that the gateway made to requests.", "change")
        self.loops = counter("loops", "Loops that the guard ended.", "part")
        self.budgets = counter("thinking_budgets_spent", "Thoughts that were closed at their budget.")
        self.malformed = counter("malformed_calls", "Tool calls that the model got wrong.", "cause")
        self.unchecked = counter("unchecked_outputs", "Calls and answers whose schema could not be applied in full.")
        self.redraws = counter("redraws", "Times that the model wrote a call or an answer again.", "outcome")
        self.discarded = counter("discarded_tokens", "Tokens of draws that were not delivered.")
        self.repairs = counter("reply_repairs", "Choices in which the gateway repaired a slip.", "repair")
        self.empty = counter("empty_answers", "Choices that finished with neither content nor a call.")
        self.disconnects = counter("client_disconnects", "Requests whose client left before the end.")
        self.first_token = seconds("time_to_first_token", "From a request's arrival to vLLM's first token.", _WAITS)
        self.between_tokens = seconds("time_between_tokens", "A request's mean time between tokens.", _GAPS)
        self.duration = seconds("request_duration", "From a request's arrival to its end.", _WAITS)
        self.overhead = seconds("overhead", "The gateway's own work on a request.", _WORK)
        self.in_flight = Gauge(
            "gateway_requests_in_flight",
            "Requests being answered.",
            ["model", "api"],
            registry=registry,
            multiprocess_mode="livesum",
        )
        self.healthy = Gauge(
            "gateway_upstream_healthy",
            "1 if the upstream passed its last check.",
            ["upstream"],
            registry=registry,
            multiprocess_mode="livemostrecent",
        )
        self.key_requests = Counter(
            "gateway_key_requests", "Requests that have ended, by key.", ["key", "model", "status"], registry=registry
        )
        self.key_tokens = Counter("gateway_key_tokens", "Tokens, by key.", ["key", "model", "kind"], registry=registry)
        self.reloads = Counter("gateway_config_reloads", "Reloads of the config.", ["result"], registry=registry)
        self.config_valid = Gauge(
            "gateway_config_valid",
            "0 while the config, key or profile files on disk are refused.",
            registry=registry,
            multiprocess_mode="livemin",
        )
        self.dropped_lines = Counter(
            "gateway_log_lines_dropped", "Log lines that could not be written.", registry=registry
        )
        self.config_valid.set(1)
        for result in ("applied", "refused"):
            self.reloads.labels(result)


class _ByLabel(dict[object, Counter]):
    """A counter's series by their last label. `labels()` costs more than the counting, so each is looked up once."""

    def __init__(self, counter: Counter, first: str, second: str, expected: Iterable[object]) -> None:
        self._counter, self._labels = counter, (first, second)
        for value in expected:
            self.__missing__(value)

    def __missing__(self, value: object) -> Counter:
        series = self[value] = self._counter.labels(*self._labels, value)
        return series


def _tokens(record: Record) -> tuple[int, int, int, int]:
    """In the order of _KINDS. A prompt that was refused cost vLLM nothing."""
    usage, was_read = record.usage, record.status == 200 or record.first_token
    cached = usage.cached_tokens or 0
    return usage.prompt_tokens if was_read else 0, cached, usage.reasoning_tokens, record.answer_tokens


def _count_tokens(counters: list[Counter], record: Record) -> None:
    for counter, amount in zip(counters, _tokens(record), strict=True):
        if amount > 0:
            counter.inc(amount)


class KeySeries:
    """For the requests of one key to one model, or to none that is known."""

    def __init__(self, metrics: Metrics, key: str, model: str) -> None:
        self._requests = _ByLabel(metrics.key_requests, key, model, [200] if model else [429])
        self._tokens = [metrics.key_tokens.labels(key, model, kind) for kind in _KINDS if model]

    def count(self, record: Record) -> None:
        self._requests[record.status].inc()
        if self._tokens:
            _count_tokens(self._tokens, record)


class UnroutedSeries:
    """For the requests to one API that ended before their model was known."""

    def __init__(self, metrics: Metrics, api: str, model: str = "") -> None:
        self._requests = _ByLabel(metrics.requests, model, api, _STATUSES if model else _UNROUTED_STATUSES)
        self._disconnects = metrics.disconnects.labels(model, api)

    def count(self, record: Record, duration: float) -> None:
        self._requests[record.status].inc()
        if record.status == CLIENT_LEFT:
            self._disconnects.inc()


class ModelSeries(UnroutedSeries):
    """For the requests to one model through one API."""

    def __init__(self, metrics: Metrics, api: str, model: str) -> None:
        super().__init__(metrics, api, model)
        self.in_flight = metrics.in_flight.labels(model, api)
        self._finishes = _ByLabel(metrics.finishes, model, api, _REASONS)
        self._changes = _ByLabel(metrics.changes, model, api, Change)
        self._loops = _ByLabel(metrics.loops, model, api, _PARTS)
        self._malformed = _ByLabel(metrics.malformed, model, api, _CAUSES)
        self._redraws = _ByLabel(metrics.redraws, model, api, _REDRAW_OUTCOMES)
        self._discarded = metrics.discarded.labels(model, api)
        self._unchecked = metrics.unchecked.labels(model, api)
        self._repairs = _ByLabel(metrics.repairs, model, api, Repair)
        self._tokens = [metrics.tokens.labels(model, api, kind) for kind in _KINDS]
        self._retries = metrics.retries.labels(model, api)
        self._resumes = metrics.resumes.labels(model, api)
        self._budgets = metrics.budgets.labels(model, api)
        self._empty = metrics.empty.labels(model, api)
        self._first_token = metrics.first_token.labels(model, api)
        self._between_tokens = metrics.between_tokens.labels(model, api)
        self._duration = metrics.duration.labels(model, api)
        self._overhead = metrics.overhead.labels(model, api)

    def count(self, record: Record, duration: float) -> None:
        super().count(record, duration)
        self.in_flight.dec()
        usage = record.usage
        for reason in record.finish_reasons:
            self._finishes[reason].inc()
        for change in record.changes:
            self._changes[change].inc()
        for part in record.loops:
            self._loops[part].inc()
        for cause in record.malformed_calls:
            self._malformed[cause].inc()
        for repair in record.repairs:
            self._repairs[repair].inc()
        _count_tokens(self._tokens, record)
        if record.retries or record.resumes or record.budgets_spent or record.empty_answers:
            self._retries.inc(record.retries)
            self._resumes.inc(record.resumes)
            self._budgets.inc(record.budgets_spent)
            self._empty.inc(record.empty_answers)
        if record.redraws or record.unchecked:
            for outcome in record.redraws:
                self._redraws[outcome].inc()
            self._discarded.inc(record.discarded_tokens)
            self._unchecked.inc(record.unchecked)
        self._duration.observe(duration)
        if record.own_seconds:
            self._overhead.observe(record.own_seconds)
        if record.first_token:
            self._first_token.observe(record.first_token - record.started)
        if record.finish_reasons and record.last_token > record.first_token:
            gaps = (usage.completion_tokens + record.discarded_tokens) / len(record.finish_reasons) - 1
            if gaps > 0:
                self._between_tokens.observe((record.last_token - record.first_token) / gaps)
