import ast
import math

import pytest
from notebook_files import write_report

from opdiff.cli import main
from opdiff.errors import OpdiffError
from opdiff.notebook.reports.config import load_config, load_configs, read_notebook

DEFAULTS = """\
subject, seed = "paddle", 0
eps: float = 0.1
audit = False
shape = (2, 3)
anything = None
dtype = "float32"
line = f"paddle.sin(Tensor([2],{dtype!r}))"
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def configured(root, text):
    return write_report(root, "demo", "# Title", parameters=DEFAULTS, config=text)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("1e-5", 1e-5),
        ("-2E3", -2000.0),
        ("-inf", -math.inf),
        (".nan", math.nan),
        ("nan", math.nan),
        ("010", 10),
        ("1:30", "1:30"),
        ("2025-09-01", "2025-09-01"),
        ("None", None),
        ("none", "none"),
        ("'1e-5'", "1e-5"),
        ("[1e-5, yes]", [1e-5, True]),
        ("!!pairs [{k: 1}]", [["k", 1]]),
    ],
)
def test_values_mean_what_they_mean_in_python(root, written, meant):
    config = load_config(configured(root, f"parameters:\n  anything: {written}"))
    assert repr(config.parameters["anything"]) == repr(meant)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(root, encoding):
    path = configured(root, "")
    path.write_bytes("notebook: notebooks\\demo.ipynb\r\ntitle:\u00a0梯度\r\nformat: 1\r\n".encode(encoding))
    config = load_config(path)
    assert (config.title, config.notebook) == ("梯度", root / "notebooks/demo.ipynb")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("paramters: {}", "no key 'paramters'; did you mean parameters?"),
        ("parameters:\n  subjet: torch", "no parameter 'subjet'; did you mean subject?"),
        ("parameters:\n  eps: 1\n  eps: 2", 'line 4: found duplicate key "eps"'),
        ("parameters:\n  eps: 0,5", "eps must be a number"),
        ("parameters:\n  subject: 3.10", "put it in quotes"),
        ("parameters:\n  audit: maybe", "must be true or false"),
        ("parameters:\n  shape: (4, 5)", "must be a list"),
        ("parameters:\n  dtype: float64", "derives line from dtype"),
        ("parameters:\n\teps: 1", r"line 3: found character '\t'"),
        ("parameters:\n  eps:1", "a space after the colon"),
        ("parameters:\n  anything: &a [1]\n  shape: *a", "aliases"),
        ("title: !!python/object/apply:os.getcwd []", "constructor"),
        ("parameters:\n  anything: !!set {a}", "it has a set"),
        ("parameters:\n  shape: [1, {k: !!set {a}}]", "it has a set"),
        ("format: 2", "has format 2"),
        ("timeout: soon", "positive number"),
        ("---\ntitle: x", "2 documents"),
    ],
)
def test_mistakes_are_named(root, text, message):
    with pytest.raises(OpdiffError, match=r"demo\.yaml") as caught:
        load_config(configured(root, text))
    assert message in str(caught.value)


def test_other_encodings_are_refused(root):
    path = configured(root, "")
    path.write_bytes("notebook: notebooks/demo.ipynb\ntitle: 梯度".encode("gbk"))
    with pytest.raises(OpdiffError, match="save it as UTF-8"):
        load_config(path)


def test_configs_are_found_from_the_notebooks_folder_and_sides_are_not_one(root, monkeypatch):
    configured(root, "")
    (root / "configs/sides.yaml").write_text("old: paddle@3.0.0")
    monkeypatch.chdir(root / "notebooks")
    for arguments in ([], ["demo"], ["configs/demo.yaml"], ["../configs/demo.yaml", "../configs/sides.yaml"]):
        [config] = load_configs(arguments)
        assert (config.name, config.command) == ("demo", "opdiff report configs/demo.yaml")
    with pytest.raises(OpdiffError, match="names sides"):
        load_configs(["../configs/sides.yaml"])
    with pytest.raises(OpdiffError, match="did you mean demo"):
        load_configs(["dmeo"])


def test_every_wrong_config_is_named_and_nothing_runs(root, capsys):
    write_report(root, "good", "1")
    write_report(root, "typo", "1", config="titel: x")
    (root / "configs/lost.yaml").write_text("notebook: notebooks/godo.ipynb")
    assert main(["report"]) == 2
    error = capsys.readouterr().err
    assert "did you mean title?" in error and "did you mean notebooks/good.ipynb?" in error
    assert not (root / "reports").exists()


def test_a_report_never_overwrites_its_notebook(root, capsys):
    write_report(root, "demo", "1")
    before = (root / "notebooks/demo.ipynb").read_bytes()
    assert main(["report", "--out", "notebooks"]) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert (root / "notebooks/demo.ipynb").read_bytes() == before


def test_new_keeps_the_line_as_data_and_overwrites_nothing(root, capsys):
    line = r"""paddle.einsum("\"\"\"'\n#{x}<script>", Tensor([2],"float32"), )"""
    assert main(["new", line]) == main(["new", line, "--seed", "3"]) == 0
    first, second = load_configs(["einsum", "einsum-2"])
    assert (first.parameters["seed"], second.parameters["seed"]) == (0, 3)
    cells = read_notebook(first.notebook).cells
    assert ast.literal_eval(ast.parse(cells[1].source).body[0].value) == line
    assert sum("<script>" in cell.source for cell in cells) == 1
    assert main(["new", line, "--name", "einsum"]) == 2
    assert "exists already" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [['paddle.load("x")'], ["paddle.logit", "--name", "../x"], ["paddle.logit", "--subject", "padle"]],
)
def test_new_writes_nothing_for_wrong_arguments(root, arguments):
    assert main(["new", *arguments]) == 2
    assert not list(root.iterdir())
