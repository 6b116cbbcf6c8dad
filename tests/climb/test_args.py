import yaml

APP = {"app": {"type": "python", "function": "app.py:answer", "args": {"words": 2}}}


def test_a_climb_finds_the_best_value_of_a_functions_argument(project):
    project.set_up(eval=APP, targets=[{"param": "args.words", "values": [2, 1]}])
    project.write("project/app.py", "def answer(input, words):\n    return ' '.join(input.split()[:words])")

    summary = project.climb()

    assert (summary["verdict"], summary["best"]["params"]) == ("merge", {"args.words": 1})
    assert yaml.safe_load(project.read("eval.yaml"))["app"]["args"] == {"words": 1}
