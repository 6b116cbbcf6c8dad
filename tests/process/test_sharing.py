import asyncio

import pytest

from evalrunner.process import Function, ProcessError, Workers

MEET = """
import asyncio, contextlib, ctypes, io, logging, os, random, time
logging.basicConfig(format="%(message)s")
here = []
async def meet(count):
    here.append(1)
    while len(here) < count:
        await asyncio.sleep(0.01)
"""


@pytest.fixture
def call_all(write, tmp_path):
    """Calls the function `f` once for each input, all at once."""

    async def call_all(source, inputs, each=lambda given: {}, **options):
        write("app.py", MEET + source)
        function, options = Function("app.py:f", tmp_path), {"isolate": None, "timeout_s": 30} | options
        async with Workers() as workers:
            await workers.parameters(function)
            calls = (workers.call(function, args=[given], **options | each(given)) for given in inputs)
            return await asyncio.gather(*calls, return_exceptions=True)

    return call_all


async def test_async_calls_share_a_worker_and_keep_their_own_log_state_and_repeat(call_all):
    source = """
async def f(n, state):
    print("before", n)
    await meet(20)
    await asyncio.to_thread(logging.warning, f"after {n}")
    state["n"] = n
    return [os.getpid(), os.environ["REPEAT"], os.popen("echo $REPEAT").read().strip() if n < 2 else str(n % 2)]
"""
    results = await call_all(source, range(40), lambda n: {"env": {"REPEAT": str(n % 2)}, "offered": {"state": {}}})

    assert len({result.value[0] for result in results}) <= 2
    for n, result in enumerate(results):
        assert result.value[1:] == [str(n % 2)] * 2
        assert (result.printed, result.state) == (f"before {n}\nafter {n}\n", {"n": n})


async def test_a_sync_function_runs_on_threads_if_it_is_not_isolated(call_all):
    source = "def f(n):\n    asyncio.run(meet(20))\n    print(n)\n    return os.getpid()"
    results = await call_all(source, range(20), isolate=False)

    assert len({result.value for result in results}) == 1
    assert [result.printed for result in results] == [f"{n}\n" for n in range(20)]


async def test_an_isolated_async_function_has_its_worker_to_itself(call_all):
    source = "async def f(n):\n    here.append(n)\n    await asyncio.sleep(0.05)\n    return here.pop(), len(here)"
    assert [result.value for result in await call_all(source, range(3), isolate=True)] == [[0, 0], [1, 0], [2, 0]]


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("print('last words'); os._exit(7)", "exited with code 7; it printed:\nlast words"),
        ("print('last words'); await asyncio.sleep(600)", "timed out after 1.5 s; it printed:\nlast words"),
        ("time.sleep(600)", "timed out after 1.5 s"),
        ("ctypes.PyDLL(None).sleep(600)", "timed out after 1.5 s"),  # it holds the interpreter's lock
    ],
)
async def test_a_call_that_dies_or_hangs_costs_its_neighbours_nothing(call_all, mishap, message):
    source = f"async def f(n):\n    await asyncio.sleep(0.1 if n else 0)\n    if not n:\n        {mishap}\n    return n"
    failure, *others = await call_all(source, range(3), lambda n: {} if n else {"timeout_s": 1.5})

    assert isinstance(failure, ProcessError) and message in str(failure)
    assert [other.value for other in others] == [1, 2]


async def test_a_call_does_not_time_out_because_a_neighbour_holds_the_loop(call_all):
    source = """
async def f(n):
    await asyncio.sleep(0.1 if n else 0)
    if not n:
        import colorsys  # a slow import is not taken for a hang
        time.sleep(600)
    return n
"""
    failure, other = await call_all(source, range(2), timeout_s=1)
    assert "timed out" in str(failure) and other.value == 1


async def test_a_function_that_blocks_its_loop_is_not_timed_with_its_neighbours_delay(call_all):
    source = """
async def f(n):
    before = len(here)
    await asyncio.sleep(0.01)
    here.append(n)
    time.sleep(0.15)
    return len(here) - before
"""
    assert [result.value for result in await call_all(source, range(5))] == [1] * 5


async def test_a_function_that_changes_its_folder_does_not_change_its_neighbours(call_all, tmp_path):
    source = """
async def f(n):
    os.makedirs(f"{n}", exist_ok=True)
    os.chdir(f"{n}")
    await asyncio.sleep(0.05)
    return os.getcwd()
"""
    assert [result.value for result in await call_all(source, "ab")] == [str(tmp_path / name) for name in "ab"]


@pytest.mark.parametrize(
    ("keep", "read"),
    [
        ("global user; user = n", "user"),
        ("here.clear(); here.append(n)", "here[0]"),
        ("bot.memory['user'] = n", "bot.memory['user']"),
        ("os.environ['WHO'] = n", "os.environ['WHO']"),
        ("random.seed(n)", "n if random.random() == random.Random(n).random() else None"),
        ("out = contextlib.redirect_stdout(io.StringIO()).__enter__()", "print(n, end='') or out.getvalue()"),
    ],
)
async def test_a_function_that_overwrites_shared_data_answers_as_it_does_alone(call_all, keep, read):
    source = f"""
class Bot:
    def __init__(self):
        self.memory = dict()
bot, user = Bot(), None
async def f(n):
    await asyncio.sleep(0.05)
    {keep}
    await asyncio.sleep(0.05)
    return {read}
"""
    assert [result.value for result in await call_all(source, "ab")] == ["a", "b"]


@pytest.mark.parametrize(("more", "isolate"), [("pass", None), ("cache['last'] = n", False)])
async def test_caches_counters_and_lazy_clients_do_not_end_sharing_nor_does_anything_if_told(call_all, more, isolate):
    source = f"""
client, active, cache = None, 0, dict()
async def f(n):
    global client, active
    client, cache[n] = client or object(), n
    active += 1
    {more}
    await meet(3)
    active -= 1
    return os.getpid()
"""
    assert len({result.value for result in await call_all(source, "abc", isolate=isolate, timeout_s=5)}) == 1
