"""What is known of one replica's state."""

from time import monotonic

from gateway.upstream.errors import Unreachable

_REMEMBER_SECONDS = 30  # that it has no tool parser. Behind a load balancer, a restart does not show as down.


class Health:
    """Only its own methods change it. Moments are on time.monotonic's clock.

    A run lasts from when the replica is seen up until it is seen down. What it has shown holds for that run alone,
    since it may come back with other flags or another checkpoint. One that sleeps is not up, but its run goes on.
    """

    def __init__(self) -> None:
        self._is_up: bool | None = None
        self._is_frozen = False
        self._is_asleep = False
        self._unreachable: Unreachable | None = None
        self._checked_at = 0.0
        self._last_up = 0.0
        self._changed_at = 0.0
        self._run = 0
        self._forget_run()

    @property
    def is_up(self) -> bool:
        return self._is_up is True

    @property
    def is_alive(self) -> bool:
        """Awake or not."""
        return self.is_up or self._is_asleep

    @property
    def is_known(self) -> bool:
        """Whether it has been seen up or down."""
        return self._is_up is not None

    @property
    def is_frozen(self) -> bool:
        """It does not even refuse connections, so a request would hang."""
        return self._is_frozen

    @property
    def is_asleep(self) -> bool:
        """Or paused. It holds or refuses new requests until it wakes."""
        return self._is_asleep

    @property
    def unreachable(self) -> Unreachable | None:
        """Why it is down, if that is why."""
        return self._unreachable

    @property
    def checked_at(self) -> float:
        """When the last finished check began."""
        return self._checked_at

    @property
    def last_up(self) -> float:
        """0 if it never was."""
        return self._last_up

    @property
    def changed_at(self) -> float:
        """When it was last seen to come up, fall asleep or wake."""
        return self._changed_at

    @property
    def run(self) -> int:
        return self._run

    @property
    def reports_cached_tokens(self) -> bool:
        return self._reports_cached_tokens

    @property
    def lacks_tool_parser(self) -> bool:
        return self._lacks_tool_parser_until > monotonic()

    @property
    def ranks(self) -> int:
        """How many data-parallel engines stand behind its address, each with a prefix cache of its own."""
        return self._ranks

    @property
    def missing_routes(self) -> frozenset[str]:
        return self._missing_routes

    @property
    def compared_models(self) -> frozenset[str]:
        return frozenset(self._checkpoints)

    def runs(self, checkpoint: tuple[str, str]) -> bool:
        """`checkpoint` is a model's name, and the digest of what the gateway has loaded for it."""
        return checkpoint[1] in self._checkpoints.get(checkpoint[0], ())

    def awaits_comparison(self, model: str) -> bool:
        return self.is_up and model not in self._checkpoints

    def note_check(self, began: float) -> None:
        self._checked_at = began

    def note_up(self, *, is_asleep: bool = False) -> None:
        if not self.is_alive or is_asleep != self._is_asleep:
            self._changed_at = monotonic()
        if not self.is_alive:
            self._run += 1
            self._forget_run()
        self._is_up, self._is_asleep = not is_asleep, is_asleep
        self._is_frozen, self._unreachable, self._last_up = False, None, monotonic()

    def note_down(self, cause: Exception | None = None) -> None:
        self._is_up = self._is_asleep = False
        self._forget_run()
        if isinstance(cause, Unreachable):
            self._unreachable = cause

    def note_frozen(self, is_frozen: bool) -> None:
        self._is_frozen = is_frozen

    def note_cached_tokens(self) -> None:
        self._reports_cached_tokens = True

    def note_ranks(self, ranks: int) -> None:
        self._ranks = ranks

    def note_missing_route(self, path: str) -> None:
        self._missing_routes |= {path}

    def note_no_tool_parser(self) -> None:
        self._lacks_tool_parser_until = monotonic() + _REMEMBER_SECONDS

    def note_comparison(self, run: int, model: str, fitting: str | None, earlier: str | None) -> None:
        """The digest that fits takes the earlier one's place. Those that another reading of the config found stay."""
        if self._is_up and run == self._run:
            digests = self._checkpoints.get(model, frozenset()) - {earlier}
            self._checkpoints[model] = digests | {fitting} if fitting else digests

    def forget_comparison(self, model: str) -> None:
        self._checkpoints.pop(model, None)

    def take_over(self, twin: "Health") -> None:
        """From the replica that had this address before its settings changed."""
        self._last_up = twin.last_up

    def _forget_run(self) -> None:
        self._reports_cached_tokens = False
        self._lacks_tool_parser_until = 0.0
        self._ranks = 1
        self._missing_routes = frozenset[str]()
        # By model, the digests of the gateway's models that fit it. A model is missing until it has been compared.
        self._checkpoints: dict[str, frozenset[str]] = {}
