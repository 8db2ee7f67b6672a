import json

import pytest

from fleet_node.tasks import load_task, questions
from fleet_node.tasks.task import BadTask
from tests.rig import task_files

CLEAN = 'question,answer\n"Add 1, 2 and 3.",6\nWhat is the capital of Peru?,Lima\n"Two\nlines",é\n'
ROWS = [{"question": "Add 1, 2 and 3.", "answer": 6}, {"question": "What is the capital of Peru?", "answer": "Lima"}]
ROWS += [{"question": "Two\nlines", "answer": "é"}]


@pytest.fixture
def read(listed, tmp_path):
    def read(content, name="my file.csv"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_task(listed("script" if name.endswith(".py") else "questions", path)[0])

    return read


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "a.CSV"),
        ("My questions,\n\n" + CLEAN.replace("Lima\n", " Lima \n,\n\n"), "a.csv"),
        (
            'sep=;\nNo; Answer ;QUESTION;\n1;6;Add 1, 2 and 3.;\n2;Lima;What is the capital of Peru?\n3;é;"Two\nlines"',
            "a.csv",
        ),
        (CLEAN.replace('",', '"\t').replace("n,a", "n\ta").replace("?,", "?\t"), "a.tsv"),
        (CLEAN + CLEAN, "a.csv"),
        ("\n\n".join(map(json.dumps, ROWS[::-1])), "a.jsonl"),
        (json.dumps(ROWS, indent=2).replace('"question"', '"Prompt"'), "a.json"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(read, content, name):
    assert read(content, name).problems == read(CLEAN).problems
    assert {one.question: one.columns["answer"] for one in read(CLEAN).problems}["Add 1, 2 and 3."] == "6"


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN + "Add 4, 5,9\n", "a.csv", "line 6: it has more cells than the header"),
        (CLEAN + '"Add 4,9\nMore,1\n', "a.csv", "line 6: a double quote is not closed"),
        ("question,notes\nWhy?,1\n", "a.csv", "line 2: it has no column answer"),
        ("Why?,1\nHow?,2\n", "a.csv", "has no header"),
        ("question,answer,Answer\nWhy?,1,2\n", "a.csv", "two columns are named answer"),
        ("question;answer\nWhy?;1,5\nHow?;1,250\n", "a.csv", "1,250 could be a fraction or thousands"),
        ("question,answer\nWhy?,1\nHow?,\n", "a.csv", "1 usable problems, 1 empty"),
        (CLEAN.encode("cp1252"), "a.csv", "save it as UTF-8"),
        (json.dumps(ROWS[0]) + "\n{'question': 1}", "a.jsonl", "line 2: not valid JSON"),
        ("x = 1\n1 / 0", "a.py", "a.py, line 2: ZeroDivisionError"),
        ("def reward(:", "a.py", "SyntaxError"),
        ("reward = len", "a.py", "defines no `problems`"),
        ("problems = [{'prompt': 'a', 'b': {1}}]", "a.py", "problem 1: it must be a dict of what JSON can hold"),
    ],
)
def test_a_bad_file_gets_the_place_and_the_cause(read, content, name, message):
    with pytest.raises(BadTask, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("1234", ["It is 1,234.", "1234.0", "<answer>1234</answer> in 2 steps"], ["1234 or 5", "-1234", ""]),
        ("1,5", ["1.5", "1,5"], ["15", "5"]),
        ("New York", ["new  york.", "Hm.\nThe answer is **New York**!", "\\boxed{New York}"], ["Paris or New York"]),
        ("...", ["..."], ["", "."]),
    ],
)
def test_what_counts_as_the_answer(expected, right, wrong):
    assert all(questions.is_right(text, expected) for text in right)
    assert not any(questions.is_right(text, expected) for text in wrong)


def test_a_scripts_rewards_are_called_as_trl_calls_them(read):
    more = "async def length(prompts, completions, sum):\n    return [len(prompts[0]), None]\n"
    task = read(f"{task_files.SCRIPT}{more}reward = [reward, length]\nreward_weights = [1, 0.25]\n", "a.py")
    problem = task.problem(0)
    assert problem.earlier == [{"role": "system", "content": "Be brief."}] and problem.question.startswith("What is")
    assert task.score(problem, ["no", f"It is {problem.columns['sum']}"]) == [0.5, 1]


@pytest.mark.parametrize(("result", "message"), [("1", "must return a list"), ("[float('nan')]", "not a finite")])
def test_a_reward_that_is_no_list_of_numbers_is_refused(read, result, message):
    task = read(f"problems = ['a', 'b']\ndef reward(**_): return {result}", "a.py")
    with pytest.raises(BadTask, match=message):
        task.score(task.problem(0), ["x"])


def test_a_scripts_problems_may_share_their_prompt(read):
    assert len(read("problems = [{'prompt': 'Play.', 'seed': n % 9} for n in range(20)]", "a.py").problems) == 9
