"""An eval's settings as typed, frozen records. eval.yaml and a stored run's `config` both decode into `Settings`.

schemas/eval.schema.json describes each field, and a test holds the names and defaults here to it. Apps and graders
stay JSON here, since that is what is hashed. `apps.options_of` and `graders.grader_of` give their typed forms.
"""

from typing import Annotated, Any, Self

import msgspec

from evalrunner.records import Json

LARGEST_AMOUNT = 1e15  # of dollars, seconds or tokens: sums and squares of these stay finite

Number = int | float  # a whole number is stored as it was written, with no ".0"
Amount = (
    Annotated[int, msgspec.Meta(ge=0, le=int(LARGEST_AMOUNT))] | Annotated[float, msgspec.Meta(ge=0, le=LARGEST_AMOUNT)]
)


class Record(msgspec.Struct, frozen=True):
    @classmethod
    def of(cls, data: Json) -> Self:
        """Raises ValueError if a value has the wrong type."""
        return msgspec.convert(data, cls)

    def derive(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)

    def as_json(self) -> Json:
        """The form that is stored and hashed. It leaves out the fields that are None."""
        values = zip(self.__struct_encode_fields__, msgspec.structs.astuple(self), strict=True)
        return {key: _as_json(value) for key, value in values if value is not None}


def _as_json(value: Any) -> Any:
    if isinstance(value, dict) and any(isinstance(item, Record) for item in value.values()):
        return {key: item.as_json() for key, item in value.items()}
    return value.as_json() if isinstance(value, Record) else value


class Limits(Record, frozen=True, kw_only=True):
    concurrency: int | None = None
    timeout_s: Number = 300
    deadline_s: Number = 1800
    retries: int = 6
    budget_usd: Number | None = None


class Gates(Record, frozen=True, kw_only=True):
    min_score: Amount | None = None
    min_score_by_tag: dict[str, Amount] | None = None
    min_metric: dict[str, Number] | None = None
    max_metric: dict[str, Number] | None = None
    all_pass: list[str] | None = None
    no_regression: str | None = None
    max_cost_usd: Amount | None = None
    max_latency_s: Amount | None = None


class Price(Record, frozen=True, kw_only=True):
    """USD for a million tokens. Cached tokens cost the same as input, unless they have their own price."""

    input: Number
    output: Number
    cache_write: Number | None = None
    cache_read: Number | None = None


Prices = dict[str, Price]  # by model


class Subset(Record, frozen=True, kw_only=True):
    sample: int | None = None
    seed: int | None = None
    tags: list[str] | None = None


class UserSettings(Record, frozen=True, kw_only=True):
    """The simulated user."""

    model: str
    goal: str
    max_turns: int = 8
    max_tokens: int | None = None
    effort: str | None = None
    provider: str = "claude"
    base_url: str | None = None
    api_key_env: str | None = None
    platform: str | None = None
    api: str | None = None


class WorkspaceSettings(Record, frozen=True, kw_only=True):
    source: str | None = msgspec.field(default=None, name="from")
    files: dict[str, str] = {}
    hidden: dict[str, str] = {}
    read_only: list[str] = []
    sandbox: str | list[str] = "bubblewrap"
    network: bool = False


class AgainstSettings(Record, frozen=True, kw_only=True):
    """What `run --against` does with data that git ignores."""

    rebuild: list[str] = []
    run: list[str] | None = None
    share: list[str] = []


class VersionParts(Record, frozen=True, kw_only=True):
    """The eval's version in two parts, so that runs whose prompts use different columns can be compared."""

    core: str  # a hash of everything but `columns`
    columns: dict[str, str]  # a hash for each column that a template uses or a grader might read
    base: str | None = None  # the version without `shared`
    # A hash each for the simulated user, the shared state and the files that graders use. None in runs of 0.1.0.
    shared: dict[str, str] | None = None


class Settings(Record, frozen=True, kw_only=True):
    """eval.yaml without its cases, with defaults filled in and texts read. Paths start from the eval's folder."""

    name: str = ""
    description: str | None = None
    app: Json = {}
    graders: list[Json] = []
    models: list[str] | None = None
    efforts: list[str] | None = None
    variants: dict[str, Json] | None = None
    repeats: int = 1
    seed: int = 0
    python: str | None = None
    harness: bool = False
    grade_twice: int = 20
    state: Any = None
    user: UserSettings | None = None
    workspace: WorkspaceSettings | None = None
    limits: Limits = Limits()
    gates: Gates = Gates()
    prices: Prices = {}
    subsets: dict[str, Subset] = {}
    against: AgainstSettings | None = None

    # These are worked out when the eval is loaded. The defaults are those of a run that did not store them.
    grading_rules: int = 1  # the version of the built-in graders' rules
    answer_columns: list[str] = []  # the columns that graders compare with, which the app must not get
    python_app_columns: list[str] = []  # the columns that the app's code may read
    version_parts: VersionParts | None = None
    graded_again: str | None = None  # a note, on a stored run that a comparison has graded again

    @property
    def shared_workspace(self) -> Json | None:
        """`workspace` in the form that a case's own has, for code that handles both."""
        return self.workspace.as_json() if self.workspace else None

    def app_of(self, variant: str | None) -> Json:
        """`app`, with the keys of the named entry of `variants` in place of its own."""
        return self.app | (self.variants or {}).get(variant or "", {})
