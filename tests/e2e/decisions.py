"""What a reference's routers and indexers decide, and how much a wrong reference would show."""

from contextlib import ExitStack
from unittest.mock import patch

from expert_models import choices_in


def modules_named(model, *names):
    return [each for name, each in model.named_modules() if name.rpartition(".")[2] in names]


def indexers_of(model):
    return modules_named(model, "indexer")


def selections_in(model, run):
    """For each indexer, or each of its heads that selects by itself, what each token takes while
    `run()` runs the model or a copy."""
    selections = []

    def keep(_indexer, _inputs, selected):
        for head in selected.flatten(0, -3).tolist():
            rows = enumerate(head)
            selections.append([sorted(s for s in row if s <= position) for position, row in rows])

    with ExitStack() as hooks:
        for indexer in indexers_of(model):
            hooks.enter_context(indexer.register_forward_hook(keep))
        run()
    return selections


def decisions_in(model, run):
    """The routers' and the indexers'."""
    choices = []
    selections = selections_in(model, lambda: choices.append(choices_in(model, run)))
    return choices, selections


def check_rounding_changes_no_decision(reference, ids, first_selecting, different):
    """The distinct selections must also outnumber the share `different` of the tokens."""
    exact = decisions_in(reference.model, lambda: reference.exact(ids))
    rounded = decisions_in(reference.model, lambda: reference.rounded(ids, "cuda"))
    assert rounded == exact, "a changed decision would widen the tolerance"
    for selections in exact[1]:
        distinct = {tuple(taken) for taken in selections[first_selecting:]}
        assert len(distinct) > different * len(selections), "tokens select too much alike"


def check_mistake_is_far(reference, ids, served, modules, **changes):
    """The server is much further from a reference whose `modules` have those attributes."""
    error = (served - reference.exact(ids)).abs().mean()
    with ExitStack() as patches:
        for module in modules:
            patches.enter_context(patch.multiple(module, **changes))
        wrong = (served - reference.exact(ids)).abs().mean()
    assert wrong > max(2 * error, 0.02), changes
