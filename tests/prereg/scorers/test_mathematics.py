from concurrent.futures import ThreadPoolExecutor

import pytest

from depthwall.errors import DepthwallError
from model_arms.grading.math_equivalence import compare_answer
from prereg import scorers
from tests.prereg.evaluation.test_manual_examples import read_example

EQUIVALENT_CASES = [
    (r"\frac{1}{2}", r"So we get $\boxed{0.5}$."),
    (r"3\sqrt{13}", r"Thus \[ \boxed{\sqrt{117}} \] This answer is consistent with 2 checks."),
    (r"\left( 3, \frac{\pi}{2} \right)", r"Answer: (3, \pi/2)"),
    (r"x^2+2x+1", "The answer is $(x+1)^2$. It has 1 root."),
    (r"\text{Evelyn}", "The answer is **Evelyn**."),
    (r"\text{(C)}", r"\boxed{C}"),
    (r"90^\circ", "The angle is 90 degrees."),
    (r"\$18.90", r"\boxed{18.9}"),
    (r"10,\!080", r"\boxed{10080}"),
    (r"(-\infty, 0]", r"\boxed{x \le 0}"),
    (r"1,-2", r"The roots are $\boxed{-2}$ and $\boxed{1}$."),
    (r"\begin{pmatrix} 1/3 \\ 2 \end{pmatrix}", r"\boxed{\begin{pmatrix} \frac13 \\ 2 \end{pmatrix}}"),
    (r"6 - 5i", "-5i + 6"),
    (r"5", r"\boxed{x = 5}"),
    (r"5", r"\boxed{5 \text{ apples}}"),
    (r"5", "First \\boxed{3}. That is a mistake. The answer is 5."),
    (r"5", "First \\boxed{3}.\nThat is a mistake, so \\boxed{5}"),
    (r"1000", "1 000"),
    (r"120", r"\boxed{5!}"),
    (r"5!", r"\boxed{120}"),
    (r"5", "The answer is 5!"),
    (r"So the sum is $\boxed{\frac{3}{4}}$, as required.", "3/4"),
    ("She has 9 * 2 = 18.\n#### 18", "She makes 9 * 2 = $18 in 1 day."),
]
DIFFERENT_CASES = [
    (r"\frac{1}{2}", r"One half, $\frac{1}{2}$, is tempting, but \boxed{\frac{1}{3}}"),
    (r"2", r"\boxed{2^n}"),
    (r"5", r"\boxed{5!}"),
    (r"5!", r"\boxed{5}"),
    (r"(1,2)", r"\boxed{(2,1)}"),
    (r"[0,1)", r"\boxed{[0,1]}"),
    (r"5", r"\boxed{3} or \boxed{5}"),
    (r"\text{even}", r"\boxed{\text{odd}}"),
    (r"\text{east}", r"\boxed{\text{seat}}"),
    (r"\sqrt{2}", "I do not know."),
    (r"\sqrt{2}", ""),
]


def test_grades_equivalent_and_different_answers():
    scorer = scorers.match_math("key")
    assert [case for case in EQUIVALENT_CASES if not scorer({"key": case[0]}, case[1])["success"]] == []
    assert [case for case in DIFFERENT_CASES if scorer({"key": case[0]}, case[1])["success"]] == []


def test_scores_from_other_threads():
    scorer = scorers.match_math("key")
    with ThreadPoolExecutor(3) as executor:
        grades = executor.map(lambda value: scorer({"key": r"\sqrt{4}"}, str(value)), range(4))
    assert [grade["success"] for grade in grades] == [False, False, True, False]


def test_timeout_is_a_missing_sample_and_restarts_the_worker(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(compare_answer, "__defaults__", (0.3,))
        assert "timed out" in scorers.match_math("key")({"key": "2"}, r"\boxed{9^{9^{9^{9}}}}")["missing"]
    assert compare_answer("$2$", ["$4/2$"]).outcome == "solved"


@pytest.mark.parametrize("key", ["", None])
def test_rejects_empty_key(key):
    with pytest.raises(DepthwallError, match="empty"):
        scorers.match_math("key")({"key": key}, "1")


def test_manual_example_verifies_from_bundle(project):
    project.write_files({"test_study.py": read_example("Mathematics")})
    project.lock()
    run = project.run("--model=strong")
    assert run.labels == {"H1": "confirmed (registered)"}
    project.depthwall("bundle", run.report_path, "-o", "run.zip")
    assert project.depthwall("verify", "run.zip", "--unconfined").output.endswith("\nVerified.\n")
