import subprocess

from evalrunner.project.listing import git_commit, git_root, ignored_paths, project_files

OUTPUT = [
    *("reports/index.html", "reports/e/1/run.json", "reports/e/1/cases.jsonl", "reports/e/1/cases/a.html"),
    *("climb/split.json", "climb/rounds.jsonl", "climb/best.patch", "eval.ledger.json", "src/__pycache__/a.pyc"),
]


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def names(paths, root):
    return [path.relative_to(root).as_posix() for path in paths]


def test_in_a_repository_the_files_are_those_that_git_does_not_ignore(write, tmp_path):
    write(".gitignore", ".env\nbuild/\n")
    for name in ["tracked.py", "deleted.py", ".env", "build/a/b"]:
        write(name, "")
    git("init")
    assert git_commit(tmp_path) is None
    git("add", ".")
    git("commit", "-m", "First")
    (tmp_path / "deleted.py").unlink()
    for name in ["src/new é.py", "inner/x.py", "data/run.json", *OUTPUT]:
        write(name, "")
    git("init", "inner")

    listed = names(project_files(tmp_path), tmp_path)

    assert listed == [".gitignore", "data/run.json", "inner/x.py", "src/new é.py", "tracked.py"]
    assert names(ignored_paths(tmp_path), tmp_path) == [".env", "build"]
    assert (git_root(tmp_path / "src"), git_commit(tmp_path)) == (tmp_path, git("rev-parse", "HEAD"))


def test_an_eval_in_an_ignored_folder_still_has_its_files(write, tmp_path):
    git("init")
    write(".gitignore", "private/\n")
    app = write("private/eval/app.py", "")
    assert (git_root(app.parent), project_files(app.parent)) == (None, [app])


def test_outside_git_environments_and_hidden_folders_are_skipped(write, tmp_path):
    for name in ["app.py", "src/b.py", ".cache/x", "env/pyvenv.cfg", "web/node_modules/m.js", *OUTPUT]:
        write(name, "")
    assert git_root(tmp_path) is None
    assert names(project_files(tmp_path), tmp_path) == ["app.py", "src/b.py"]
    assert names(ignored_paths(tmp_path), tmp_path) == [".cache", "env", "web/node_modules"]
