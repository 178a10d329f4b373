"""Structure or values: does the model miss the operations, or only their parameters?"""

from collections.abc import Iterator
from functools import cache, partial

from depthwall.seeds import stream
from model_arms import prompts
from model_arms.grading import Grade
from oracle import Budget, Cell, Search, fill, solve
from prereg import Ask, Estimate, Lab, Records, Row, Simulation, Subject, evidence, reply_columns, row
from prereg.stats import plain
from substrates import Substrate, Task, Value, same, skeleton_of
from substrates.lists import list16

from . import published

RANDOM_SKELETONS = (8, 50, 200)
SAMPLES = 8


def _draw_structure_tasks(lab: Lab, depths: tuple[int, ...] = (2, 3)) -> list[Task]:
    return [
        task
        for depth in depths
        for task in lab.tasks(list16, Cell(depth, name="structure"), lab.size(120, smoke=2))
    ]


def _draw_cross_tasks(lab: Lab, substrate: Substrate) -> list[Task]:
    return lab.tasks(substrate, Cell(3), lab.size(100, smoke=3))


def _sample_programs(model: Subject, substrate: Substrate, tasks: list[Task]) -> list[Row]:
    by_id = {task.task_id: task for task in tasks}

    @cache
    def get_skeleton_outputs(task_id: str | int) -> list[list[Value]]:
        task = by_id[task_id]
        inputs = [input_value for input_value, _ in task.visible]
        return [
            [substrate.run(pipeline, input_value) for input_value in inputs]
            for pipeline in substrate.fills(skeleton_of(task.target))
            if all(substrate.outcome(pipeline, input_value) is not None for input_value in inputs)
        ]

    def describe(task: Task, grade: Grade) -> Row:
        structure = grade.runnable and any(
            same(list(grade.outputs), outputs) for outputs in get_skeleton_outputs(task.task_id)
        )
        return {"structure": structure, "parametric": skeleton_of(task.target) != task.target}

    prompt = partial(prompts.bare, substrate)
    return model.write_code(
        "bare", tasks, prompt, samples=SAMPLES, greedy="greedy", thinking="off", describe=describe
    )


def run_model_free_arms(substrate: Substrate, seed: int | str, budget: Budget, task: Task) -> Iterator[Row]:
    depth = len(task.target)
    fitting_pipelines = fill(substrate, skeleton_of(task.target), task)
    yield row(
        task,
        "true_fill",
        success=any(substrate.fits(pipeline, task.hidden) for pipeline in fitting_pipelines),
    )
    # Filling a skeleton succeeds exactly when it is the skeleton of some pipeline that solves the task.
    solving_skeletons = set(Search(substrate, task.examples, budget).fits(depth).skeletons())
    rng = stream(seed, "random fill", task.task_id)
    random_skeletons = [
        tuple(rng.choices(substrate.type_names, k=depth)) for _ in range(max(RANDOM_SKELETONS))
    ]
    for count in RANDOM_SKELETONS:
        yield row(
            task, f"random_fill_{count}", success=not solving_skeletons.isdisjoint(random_skeletons[:count])
        )
    yield run_exact_search(substrate, budget, task, "brute", covered=bool(solving_skeletons))


def run_exact_search(
    substrate: Substrate, budget: Budget, task: Task, condition: str, **columns: object
) -> Row:
    solution = solve(substrate, task, selector="plurality", budget=budget)
    if solution.undecided:
        raise solution.undecided
    return row(
        task,
        condition,
        success=solution.selected is not None and substrate.fits(solution.selected, task.hidden),
        **columns,
    )


def estimate_value_tax(samples: Records) -> Estimate:
    return (samples.rate("structure") - samples.rate()).named(f"{samples.label} value tax")


def _split_records(records: Records, substrate: Substrate | None) -> list[tuple[str, Records]]:
    if substrate:
        return [(f"cross.{substrate.name}", records)]
    return [(f"skel.d{depth}", records.where(depth=depth)) for depth in sorted(records.levels("depth"))]


def _compute_proposal_figures(records: Records, substrate: Substrate | None = None) -> Iterator[Estimate]:
    for name, subset in _split_records(records, substrate):
        greedy, samples = subset.where("greedy"), subset.where("bare")
        yield greedy.rate().named(f"{name}.greedy")
        yield greedy.rate("structure").named(f"{name}.struct_greedy")
        yield samples.rate().named(f"{name}.cov8")
        yield samples.rate("structure").named(f"{name}.struct_cov8")
        yield estimate_value_tax(samples).named(f"{name}.value_tax")
        yield estimate_value_tax(samples.where(parametric=True)).named(f"{name}.value_tax_parametric")
        yield samples.share().named(f"{name}.samples_concrete")
        yield samples.share("structure").named(f"{name}.samples_struct")


def _compute_fill_figures(records: Records, substrate: Substrate | None = None) -> Iterator[Estimate]:
    for name, subset in _split_records(records, substrate):
        yield subset.where("true_fill").rate().named(f"{name}.oracle_fill")
        yield from (
            subset.where(f"random_fill_{skeleton_count}").rate().named(f"{name}.random_R{skeleton_count}")
            for skeleton_count in RANDOM_SKELETONS
        )
        if "brute" in records.levels("condition"):
            yield subset.where("brute").rate("covered").named(f"{name}.brute_cov")
            yield subset.where("brute").rate().named(f"{name}.brute_deploy")
        yield plain(f"{name}.space", len((substrate or list16).types) ** subset["depth"][0])


def _simulate_proposals(simulation: Simulation) -> None:
    simulation.replace(
        "structure", simulation.records["success"].astype(bool) | simulation.draw("wrong_values")
    )
    simulation.assume("runnable", 1)


@evidence(
    published=published.proposals,
    figures=_compute_proposal_figures,
    simulate=_simulate_proposals,
    strata=["depth"],
)
def proposals(lab: Lab, model: Subject) -> list[Row]:
    """The model's programs on `list16`, graded for values and for structure."""
    return _sample_programs(model, list16, _draw_structure_tasks(lab))


@evidence(
    published=published.proposals,
    figures=_compute_proposal_figures,
    simulate=_simulate_proposals,
    strata=["depth"],
)
def cross_proposals(lab: Lab, model: Subject, substrate: Substrate) -> list[Row]:
    return _sample_programs(model, substrate, _draw_cross_tasks(lab, substrate))


@evidence(published=published.fills, figures=_compute_fill_figures, strata=["depth"])
def fills(lab: Lab) -> list[Row]:
    """The arms that need no model, on the same tasks."""
    return lab.measure(partial(run_model_free_arms, list16, lab.seed, lab.budget), _draw_structure_tasks(lab))


@evidence(published=published.fills, figures=_compute_fill_figures, strata=["depth"])
def cross_fills(lab: Lab, substrate: Substrate) -> list[Row]:
    return lab.measure(
        partial(run_model_free_arms, substrate, lab.seed, lab.budget), _draw_cross_tasks(lab, substrate)
    )


@evidence(published=published.namings)
def namings(lab: Lab, model: Subject) -> Iterator[Row]:
    """The model names operations in place of writing Python."""
    tasks = _draw_structure_tasks(lab, (1, 2, 3))
    for condition, samples in {"named_greedy": 1, "named": SAMPLES}.items():
        asks = [
            Ask(task, prompts.name_operations(list16, task), sample=i)
            for task in tasks
            for i in range(samples)
        ]
        for ask, reply in zip(asks, model.ask(condition, asks, greedy=samples == 1), strict=True):
            pipeline = prompts.named_steps(reply.answer, list16.operations, len(ask.task.target))
            solved = pipeline is not None and list16.fits(pipeline, ask.task.examples)
            yield row(
                ask.task,
                condition,
                sample=ask.sample,
                success=solved,
                parsed=pipeline is not None,
                **reply_columns(reply),
            )
