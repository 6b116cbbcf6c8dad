import asyncio
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import evalrunner as package
from evalrunner.errors import InputError
from evalrunner.process import Function, ProcessError, Signature, Workers
from evalrunner.project import find_python, import_roots


@pytest.fixture
def app(write, tmp_path):
    """Writes a module and gives its function `f`."""

    def app(source, file="app.py", **options):
        write(file, source)
        return Function(f"{file}:f", tmp_path, **options)

    return app


async def call(workers, function, *args, timeout_s=30, **options):
    return (await workers.call(function, args=args, timeout_s=timeout_s, **options)).value


async def call_once(function, *args):
    async with Workers() as workers:
        return await call(workers, function, *args)


async def test_printing_and_reading_stdin_disturb_nothing(app, capfd):
    function = app("""
        import os, sys
        print("at import")
        def f(text):
            print('{"value": "forged"}', "é\\ud83d" * 100_000)
            os.write(1, b"raw\\n")
            os.system("echo from a child")
            return [text, sys.stdin.read()]
    """)
    assert await call_once(function, "日本\n語\ud83d") == ["日本\n語\ud83d", ""]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("sys.exit(3)", "SystemExit: 3"),
        ("print('last words'); os._exit(7)", "exited with code 7; it printed:\nlast words"),
        ("ctypes.string_at(0)", "killed by SIGSEGV"),
        ("time.sleep(600)", "timed out after 0.2 s"),
    ],
)
async def test_a_function_that_dies_or_hangs_costs_only_that_call(app, mishap, message):
    function = app(f"import ctypes, os, sys, time\ndef f(bad):\n    if bad:\n        {mishap}\n    return 'fine'")
    async with Workers() as workers:
        failure, success = await asyncio.gather(
            call(workers, function, True, timeout_s=0.2 if "sleep" in mishap else 30),
            call(workers, function, False),
            return_exceptions=True,
        )
        assert isinstance(failure, ProcessError) and message in str(failure)
        assert success == await call(workers, function, False) == "fine"


async def test_an_exception_shows_only_the_users_frames_and_keeps_the_state(app):
    function = app("async def f(state):\n    state['booked'] = True\n    raise KeyError('table')")
    async with Workers() as workers:
        with pytest.raises(ProcessError) as caught:
            await call(workers, function, offered={"state": {}})
    error = caught.value
    assert (error.raised, error.summary, error.state) == (True, "KeyError: 'table'", {"booked": True})
    assert str(error).count("File ") == 1 and 'app.py", line 3' in str(error)


async def test_async_functions_share_one_event_loop(app):
    function = app("""
        import asyncio
        asyncio.run(asyncio.sleep(0))
        loops = []
        async def f():
            loops.append(asyncio.get_running_loop())
            return [len(loops), len(set(loops))]
    """)
    async with Workers() as workers:
        assert [await call(workers, function) for _ in range(2)] == [[1, 1], [2, 1]]


async def test_offered_values_go_only_to_free_parameters_that_name_them(app):
    function = app("def f(input, model, state, **rest):\n    state['n'] += 1\n    return [input, model, rest]")
    offered = {"input": "offered", "model": "m", "effort": "low", "state": {"n": 1}}
    async with Workers() as workers:
        names = ("input", "model", "state")
        assert await workers.parameters(function) == Signature(frozenset(names), True, names, "input")
        returned = await workers.call(function, args=["given"], kwargs={"x": 1}, offered=offered, timeout_s=30)
    assert (returned.value, returned.state) == (["given", "m", {"x": 1}], {"n": 2})


async def test_a_calls_variables_and_folder_last_only_for_it(app, write, tmp_path):
    source = "import os\ndef f():\n    return [os.getcwd(), *map(os.getenv, 'ABC')]"
    function, elsewhere = app(source, env=(("A", "a"),)), write("else where/file", "").parent
    async with Workers(extra_env={"B": "b"}) as workers:
        assert await call(workers, function, env={"A": "1", "C": "3"}, cwd=elsewhere) == [str(elsewhere), "1", "b", "3"]
        assert await call(workers, function) == [str(tmp_path), "a", "b", None]


@pytest.mark.parametrize(
    ("spec", "files"),
    [
        ("src/app.py:f", {"src/app.py": "from helper import f", "src/helper.py": "f"}),
        ("pkg/a/app.py:f", {"pkg/a/app.py": "from ..helper import f", "pkg/helper.py": "f"}),
        ("s/pkg/app.py:f", {"s/pkg/__init__.py": "", "s/pkg/app.py": "from pkg.b import f", "s/pkg/b.py": "f"}),
        ("pkg/app.py:f", {"pkg/__init__.py": "", "pkg/app.py": "from helper import f", "pkg/helper.py": "f"}),
        ("pkg/__init__.py:f", {"pkg/__init__.py": "from .helper import f", "pkg/helper.py": "f"}),
        ("pkg.mod:f", {"pkg/__init__.py": "", "pkg/mod.py": "f"}),
        ("token.py:f", {"token.py": "f"}),
        ("my-app.v2.py:f", {"my-app.v2.py": "f"}),
        ("json/app.py:f", {"json/app.py": "from .helper import f", "json/helper.py": "f"}),
    ],
)
async def test_modules_import_as_their_authors_expect(write, tmp_path, spec, files):
    for name, source in files.items():
        write(name, "def f(): return 'found'" if source == "f" else source)
    assert await call_once(Function(spec, tmp_path)) == "found"
    assert not list(tmp_path.rglob("__pycache__"))


async def test_a_module_comes_from_this_checkout_although_another_is_installed(write, tmp_path, monkeypatch):
    for checkout in ("base", "head"):
        write(f"{checkout}/pyproject.toml", "")
        write(f"{checkout}/evals/eval.yaml", "")
        write(f"{checkout}/src/shop/__init__.py", "")
        write(f"{checkout}/src/shop/app.py", f"def f(): return '{checkout}'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "head" / "src"))  # as an editable install does
    folder = tmp_path / "base" / "evals"

    async with Workers(roots=import_roots(folder)) as workers:
        assert await call(workers, Function("shop.app:f", folder)) == "base"


async def test_an_edit_within_the_same_second_is_seen(app, tmp_path):
    function = app("def f(): return 1")
    subprocess.run([sys.executable, "-m", "py_compile", "app.py"], check=True)
    before = (tmp_path / "app.py").stat()
    app("def f(): return 2")
    os.utime(tmp_path / "app.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await call_once(function) == 2


@pytest.mark.parametrize(
    ("spec", "source", "cause"),
    [
        ("app.py:g", "def f(): pass", 'no function "g"; the module defines f'),
        ("app.py:f", "def f(:", "SyntaxError"),
        ("app.py:f", "import absent_library", "the `python` key names another"),
        ("app.py:f", "import os; os._exit(4)", "exited with code 4"),
        ("other.py:f", "", "there is no file"),
        ("app.py", "", "FILE.py:NAME"),
    ],
)
async def test_a_function_that_cannot_be_imported_is_refused_with_the_cause(write, tmp_path, spec, source, cause):
    write("app.py", source)
    async with Workers() as workers:
        with pytest.raises(InputError, match=cause):
            await workers.parameters(Function(spec, tmp_path))


async def test_the_nearest_venv_gets_our_records_and_none_of_our_libraries(app, tmp_path):
    venv.create(tmp_path / ".venv", symlinks=os.name != "nt")
    source = """
        import importlib.util, sys
        from evalrunner import Grade, Reply, Usage, log_event
        def f(grade):
            log_event("step.started", "a", path="events.jsonl")
            facts = [sys.prefix, sys.path, importlib.util.find_spec("msgspec")]
            return Grade(0.5) if grade else Reply(facts, usage=Usage(1) + Usage(2))
    """
    function = app(source, "sub/app.py")
    async with Workers() as workers:
        reply, grade = [await workers.call(function, args=[flag], timeout_s=30) for flag in (False, True)]
    prefix, search_path, library = reply.value["output"]
    assert (reply.kind, reply.value["usage"]["input_tokens"], grade.kind) == ("Reply", 3, "Grade")
    assert (prefix, library) == (str(tmp_path / ".venv"), None)
    assert not any(Path(entry).is_relative_to(Path(package.__file__).parents[1]) for entry in search_path)
    assert "step.started" in (tmp_path / "events.jsonl").read_text(encoding="utf-8")
    assert find_python(tmp_path / "sub") == find_python(tmp_path, ".venv")


def test_an_interpreter_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(InputError, match='no Python interpreter "env/bin/python"'):
        find_python(tmp_path, "env/bin/python")


async def test_results_become_json_data_or_a_clear_error(app):
    function = app("""
        import dataclasses, datetime, decimal, enum, numpy, pydantic
        Queue = enum.Enum("Queue", {"BILLING": "billing"})
        Point = dataclasses.make_dataclass("Point", ["x"])
        class Ticket(pydantic.BaseModel):
            day: datetime.date
        loop = []
        loop.append(loop)
        def f(expression):
            return eval(expression)
    """)
    converted = {
        "Point({10, 9})": {"x": [9, 10]},
        "Ticket(day='2024-02-29')": {"day": "2024-02-29"},
        "{numpy.int64(1): (numpy.float32(0.5), numpy.True_, numpy.arange(2))}": {"1": [0.5, True, [0, 1]]},
        "[Queue.BILLING, decimal.Decimal('1.5')]": ["billing", 1.5],
    }
    refused = {
        "{'a': [object()]}": r"the result\['a'\]\[0\] is of type object",
        "(x for x in 'ab')": "generator",
        "numpy.float64('nan')": "is nan",
        "loop": "holds itself",
        "'x' * 32_000_000": "the limit is 32,000,000",
    }
    async with Workers() as workers:
        assert {expression: await call(workers, function, expression) for expression in converted} == converted
        for expression, message in refused.items():
            with pytest.raises(ProcessError, match=message):
                await call(workers, function, expression)


async def test_slow_calls_all_run_at_once(app, ends):
    function = app("""
        import glob, os, time
        def f(count):
            open(f"{os.getpid()}.here", "w").close()
            while len(glob.glob("*.here")) < count:
                time.sleep(0.02)
            return os.getpid()
    """)
    async with Workers() as workers:
        pids = await asyncio.gather(*(call(workers, function, 6) for _ in range(6)))
    assert len(set(pids)) == 6 and all(map(ends, pids))


async def test_a_file_that_the_app_never_closes_is_written(app, tmp_path):
    function = app("held = [open('notes', 'w')]\nheld.append(held)\ndef f():\n    held[0].write('kept')")
    await call_once(function)
    assert (tmp_path / "notes").read_text() == "kept"


async def test_calls_in_turn_share_one_process(app):
    function = app("from os import getpid as f")
    async with Workers() as workers:
        assert len({await call(workers, function) for _ in range(200)}) == 1


async def test_a_module_that_loads_only_once_serves_every_call(app):
    function = app("import os, time\nos.mkdir('lock')\ndef f(n):\n    time.sleep(0.15)\n    return n")
    async with Workers() as workers:
        assert await asyncio.gather(*(call(workers, function, n) for n in range(3))) == [0, 1, 2]


async def test_a_cancelled_call_is_stopped_and_its_answer_reaches_no_other(app, ends):
    function = app("import os, time\ndef f(seconds):\n    time.sleep(seconds)\n    return [seconds, os.getpid()]")
    async with Workers() as workers:
        _, pid = await call(workers, function, 0)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call(workers, function, 600), 0.05)
        assert (await call(workers, function, 0))[0] == 0
        assert ends(pid)
