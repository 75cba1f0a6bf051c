import base64

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox
from support import SAVES_MEMORY, on_vms, output

DRAW = "import random, numpy, ssl; [random.random(), numpy.random.rand(), ssl.RAND_bytes(8).hex()]"


@pytest.fixture(scope="module")
def box():
    with Sandbox.create(timeout=900, request_timeout=600, envs={"AT_CREATE": "é 'x'"}) as shared:
        yield shared


def value(box, code, **options):
    execution = box.run_code(code, **options)
    assert execution.error is None, execution.error.traceback
    return execution.text or "".join(execution.logs.stdout).strip()


def chart(box, code):
    execution = box.run_code(f"import matplotlib.pyplot as plt, pandas as pd\n{code}\nplt.show()")
    assert execution.error is None, execution.error.traceback
    (result,) = execution.results
    assert base64.b64decode(result.png).startswith(b"\x89PNG")
    return result.chart


@on_vms
def test_every_sandbox_has_its_own_variables_and_randomness(box, create):
    assert value(box, "import os; os.environ['AT_CREATE']") == "é 'x'"
    other = create(kind=Sandbox)
    assert value(other, "import os; 'AT_CREATE' in os.environ") == "False"
    draws = [each.run_code(DRAW).results[0].json for each in (box, other)]

    value(other, "kept = 42")
    snapshot = other.create_snapshot().snapshot_id
    twins = [create(snapshot, kind=Sandbox) for _ in range(2)]
    draws += [each.run_code(DRAW).results[0].json for each in twins]
    assert len({number for draw in draws for number in draw}) == 12
    assert value(twins[0], "'kept' in dir()") == str(SAVES_MEMORY)
    other.pause()
    assert value(other.connect(), "kept") == "42"
    Sandbox.delete_snapshot(snapshot)


@on_vms
@pytest.mark.parametrize(
    ("language", "first", "second"),
    [
        ("python", "import os; n = 20", "print(n + 1, os.environ['AT_CREATE'], os.getenv('ONCE'))"),
        (
            "js",
            "import { env } from 'node:process'; const n = await Promise.resolve(20)",
            "console.log(n + 1, env.AT_CREATE, env.ONCE ?? 'None')",
        ),
        (
            "ts",
            "import * as p from 'node:process'; export const n: number = 20",
            "const m: number = n + 1; console.log(m, p.env.AT_CREATE, p.env.ONCE ?? 'None')",
        ),
        ("bash", "declare n=20; f() { echo $((n + 1)); }", 'echo $(f) "$AT_CREATE" ${ONCE:-None}'),
    ],
)
def test_each_language_keeps_its_state(box, language, first, second):
    value(box, first, language=language)
    assert value(box, second, language=language, envs={"ONCE": "1"}) == "21 é 'x' 1"
    assert value(box, second, language=language) == "21 é 'x' None"


@pytest.mark.parametrize(
    ("language", "code", "name", "words"),
    [
        ("python", "def f(): 1 / 0\nf()", "ZeroDivisionError", "in f"),
        ("python", "def", "SyntaxError", "invalid syntax"),
        ("js", "function f() { null.a }\nf()", "TypeError", "at f"),
        ("js", "await Promise.reject(new RangeError('far'))", "RangeError", "far"),
        ("js", "let let", "SyntaxError", "let"),
        ("ts", "const a: = 1", "SyntaxError", "Unexpected"),
        ("bash", "(exit 7)", "ExitStatus", "7"),
    ],
)
def test_errors_have_tracebacks(box, language, code, name, words):
    error = box.run_code(code, language=language).error
    assert error.name == name and words in error.traceback


@pytest.mark.parametrize(
    ("language", "keep", "forever", "show"),
    [
        ("python", "k = 5", "while True: pass", "k"),
        ("js", "let k = 5", "while (true) {}", "k"),
        ("js", "let k = 5", "await new Promise(() => {})", "k"),
        ("bash", "k=5", "while :; do sleep 100; done", "echo $k"),
        ("bash", "k=5", "while :; do :; done", "echo $k"),
    ],
)
def test_a_client_that_leaves_interrupts_the_code(box, language, keep, forever, show):
    value(box, keep, language=language)
    with pytest.raises(TimeoutException):
        box.run_code(forever, language=language, timeout=0.5)
    assert value(box, show, language=language, timeout=20) == "5"


def test_javascript_that_cannot_be_interrupted_loses_its_kernel(box):
    with pytest.raises(TimeoutException):
        box.run_code("await 1; while (true) {}", language="js", timeout=0.5)
    assert box.run_code("1", language="js").error.name == "KernelDied"
    assert value(box, "1", language="js") == "1"


def test_output_comes_while_the_code_runs(box):
    code = (
        "import os, time\nprint('wait\\u2028')\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
    )
    code += "os.system('echo from-child >&2')"
    execution = box.run_code(code, on_stdout=lambda _: box.files.write("go", ""))
    assert (execution.logs.stdout, execution.logs.stderr) == (["wait\u2028\n"], ["from-child\n"])
    lines = value(box, "for n in range(100000): print(n)").split()
    assert lines == [str(n) for n in range(100000)]


def test_contexts_are_apart_and_survive_their_kernels_death(box):
    context = box.create_code_context(cwd="/tmp")
    value(box, "only_default = 1")
    assert (
        value(box, "import os; os.getcwd(), 'only_default' in dir()", context=context)
        == "('/tmp', False)"
    )
    assert box.run_code("os._exit(1)", context=context).error.name == "KernelDied"
    value(box, "n = 1", context=context)
    box.restart_code_context(context)
    assert box.run_code("n", context=context).error.name == "NameError"
    assert context.id in [each.id for each in box.list_code_contexts()]
    box.remove_code_context(context)
    with pytest.raises(NotFoundException):
        box.run_code("1", context=context)
    assert value(box, "only_default") == "1"


def test_data_frames_and_values(box):
    box.files.write("in.csv", "a,b\n1,2020-01-02\n,2020-01-03\n")
    (result,) = box.run_code(
        "import pandas as pd; pd.read_csv('in.csv', parse_dates=['b'])"
    ).results
    assert result.data == {"a": [1.0, None], "b": ["2020-01-02T00:00:00", "2020-01-03T00:00:00"]}
    assert "<table" in result.html and result.is_main_result
    assert box.run_code("{'a': (1, {2})}").results[0].json == {"a": [1, [2]]}
    assert value(box, "loop = []; loop.append(loop); loop") == "[[...]]"
    assert value(box, "['a']") == "['a']"
    assert box.run_code("({a: [1]})", language="js").results[0].json == {"a": [1]}


def test_charts_give_their_data(box):
    line = chart(box, "plt.plot([1, 2], [3, 4], label='up'); plt.axhline(0); plt.xlabel('t (s)')")
    assert (line.x_unit, [(e.label, e.points) for e in line.elements]) == (
        "s",
        [("up", [(1, 3), (2, 4)])],
    )
    days = chart(box, "pd.Series([1, 2], pd.date_range('2020-01-01', periods=2)).plot()")
    assert (days.x_scale, days.elements[0].points[1]) == ("datetime", ("2020-01-02T00:00:00", 2))
    bars = chart(box, "pd.DataFrame({'g': [1, 2], 'h': [3, 4]}, ['x', 'y']).plot.barh()")
    seen = [(bar.label, bar.group, bar.value) for bar in bars.elements]
    assert seen == [("x", "g", 1), ("y", "g", 2), ("x", "h", 3), ("y", "h", 4)]
    (only,) = chart(box, "plt.boxplot([1, 2, 3, 4, 50], tick_labels=['b'])").elements
    assert (only.label, only.min, only.median, only.max, only.outliers) == ("b", 1, 3, 4, [50])
    both = chart(
        box, "_, (a, b) = plt.subplots(2); a.pie([3, 1]); b.scatter([1], [2]); b.set_title('t')"
    )
    pie, cloud = both.elements
    assert ([each.angle for each in pie.elements], cloud.title) == ([270, 90], "t")


def test_the_interpreter_comes_back_and_finds_what_the_user_installs(box):
    place = output(box, "python3 -c 'import sysconfig; print(sysconfig.get_path(\"purelib\"))'")
    output(box, f"echo VALUE = 7 >{place}/fresh.py")
    assert value(box, "import fresh; fresh.VALUE") == "7"
    server = "ss -Htlpn sport = 49999 | grep -o 'pid=[0-9]*' | cut -c5-"
    first = output(box, server, user="root")
    output(
        box,
        f"kill -9 {first}; until {server} | grep -qvx {first}; do sleep 0.05; done",
        user="root",
    )
    assert value(box, "1 + 1") == "2"


@pytest.mark.parametrize("language", ["r", "java"])
def test_a_missing_language_says_so(box, language):
    with pytest.raises(SandboxException, match=f"does not have {language}"):
        box.run_code("1", language=language)


def test_a_template_without_the_interpreter_says_so(create):
    with pytest.raises(SandboxException, match="code-interpreter-v1"):
        create("base", kind=Sandbox).run_code("1")
